#include <algorithm>
#include <ranges>

#include "core/log.h"
#include "data/conversation_builder.h"
#include "data/replies/reply.h"
#include "data/turns/turns.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

// Returns the JSON objects among server-sent events, or among lines of JSON. A log may have cut the last one short.
jinja::List events_in(std::string_view text) {
  jinja::List events;
  text = trim(text);
  if (!text.starts_with("data:") && !text.starts_with("event:") && !text.starts_with(':') && !text.starts_with('{'))
    return events;
  for (const auto range : std::views::split(text, '\n')) {
    std::string_view line(range.begin(), range.end());
    if (line.starts_with("data:")) line.remove_prefix(5);
    if (Value event = parsed_if_json(Value::string(std::string(line))); event.is_dict())
      events.push_back(std::move(event));
  }
  return events;
}

// A list may hold each event as an object, as its text, or as its name beside its data.
jinja::List events_among(const jinja::List& list) {
  jinja::List events;
  for (const Value& item : list) {
    if (item.is_string()) {
      std::ranges::move(events_in(item.text()), std::back_inserter(events));
    } else {
      events.push_back(item["data"].is_missing() ? item : parsed_if_json(item["data"]));
    }
  }
  return events;
}

// The last event of the Responses API that holds a response holds all of it.
std::optional<Value> last_response(const jinja::List& events) {
  for (const Value& event : std::views::reverse(events)) {
    if (to_text(event["type"]).starts_with("response.") && event["response"].is_dict()) return event["response"];
  }
  return {};
}

std::optional<Value> join_stream(const jinja::List& events) {
  if (const auto failure = std::ranges::find_if(events, [](const Value& event) { return event["error"].truthy(); });
      failure != events.end()) {
    if (events.front()["choices"].is_list() ||
        is_text_among(events.front()["type"], {"error", "message_start", "response.created"}))
      return *failure;
  }
  for (const auto join : {join_chat_chunks, join_message_events, last_response}) {
    if (std::optional<Value> body = join(events)) return body;
  }
  return {};
}

bool is_turn_or_item(const Value& value) {
  return (value["role"].is_string() &&
          (value["content"].is_defined() || value["parts"].is_list() || value["tool_calls"].is_list())) ||
         (value["from"].is_string() && value["value"].is_string()) ||
         (is_text_among(value["type"], {"reasoning", "function_call"}) &&
          (value["id"].is_string() || value["call_id"].is_string()));
}

// A model may itself answer in JSON, so a string is unpacked only if it has the shape of a reply.
bool is_structured_reply(const Value& value) {
  if (value.is_list())
    return value.truthy() && (is_turn_or_item(value.items().front()) || join_stream(events_among(value.items())));
  const jinja::List& choices = items_of(value["choices"]);
  return is_turn_or_item(value) || (!choices.empty() && choices.front()["message"].is_dict()) ||
         (value["output"].is_list() && is_structured_reply(value["output"])) ||
         (value["status_code"].is_integral() && field(value, {"body", "body_raw"}).is_defined());
}

bool reports_failure(const Value& body) {
  const Value status = field(body, {"status_code", "statusCode", "status"});
  const std::string code = to_text(status);
  return body["error"].truthy() || (code.size() == 3 && (code.starts_with('4') || code.starts_with('5'))) ||
         is_text_among(status, {"error", "failure", "failed", "cancelled", "queued", "in_progress"}) ||
         is_text_among(body["type"], {"errored", "expired", "canceled"}) || is_text_among(body["object"], {"error"});
}

Reply read_reply_list(const jinja::List& list) {
  if (const std::optional<Value> body = join_stream(events_among(list))) return read_reply(*body);
  if (list.empty()) return {};
  // A list of texts holds alternatives, and a list of blocks is the content of one turn.
  if (list.front().is_string() && !is_structured_reply(parsed_if_json(list.front())))
    return {.turns = {turn_of("assistant", {{"content", list.front()}})}, .has_more_choices = list.size() > 1};
  if (is_text_among(list.front()["type"], {"text", "thinking", "tool_use"}))
    return {{turn_of("assistant", {{"content", Value::list(list)}})}};
  return {list};
}

Reply read_reply_object(const Value& body) {
  if (reports_failure(body)) return {.has_failed = true};
  if (body["role"].is_string() || body["from"].is_string()) return {{body}};
  if (body["choices"].is_list()) {
    Reply reply = body["choices"].truthy() ? read_reply(body["choices"].items().front()) : Reply{};
    reply.has_more_choices = body["choices"].items().size() > 1;
    return reply;
  }
  if (const Value inner = field(body, {"body", "body_raw", "events", "message", "output"}); !inner.is_missing())
    return read_reply(parsed_if_json(inner));
  if (field(body, {"content", "tool_calls"}).is_defined()) return {{turn_of("assistant", body.entries())}};
  if (body["text"].is_string()) return {{turn_of("assistant", {{"content", body}})}};
  if (!body.truthy() || body["status_code"].is_defined()) return {};
  throw SkipRow("bad_message", "the reply is no message, and no response of a chat API: " + excerpt(to_json(body)));
}

}  // namespace

bool says_cut_short(const Value& object) {
  const Value reason = field(object, {"finish_reason", "stop_reason", "finishReason", "done_reason"});
  return is_text_among(object["status"], {"incomplete"}) ||
         (reason.is_string() &&
          is_text_among(Value::string(lower_case(reason.text())),
                        {"length", "max_tokens", "max_output_tokens", "max_completion_tokens", "model_length",
                         "model_context_window_exceeded", "content_filter", "abort", "error"}));
}

Reply read_reply(const Value& stored) {
  if (stored.is_missing()) return {};
  if (stored.is_list()) return read_reply_list(stored.items());
  if (stored.is_dict()) {
    Reply reply = read_reply_object(stored);
    reply.is_cut = reply.is_cut || says_cut_short(stored);
    if (reply.model.empty() && stored["model"].is_string()) reply.model = stored["model"].text();
    return reply;
  }
  if (const Value parsed = parsed_if_json(stored); is_structured_reply(parsed)) return read_reply(parsed);
  if (stored.is_string()) {
    if (const std::optional<Value> body = join_stream(events_in(stored.text()))) return read_reply(*body);
  }
  return {{turn_of("assistant", {{"content", stored}})}};
}

}  // namespace draftsmith
