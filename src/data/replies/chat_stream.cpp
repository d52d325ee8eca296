// Joins the chunks of a streamed Chat Completions response.
#include <map>

#include "data/conversation_builder.h"
#include "data/replies/reply.h"
#include "data/turns/turns.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

struct StreamedCall {
  Value id;
  std::string name;
  std::string arguments;
};

struct StreamedChoice {
  std::string content;
  std::string reasoning;
  std::map<int64_t, StreamedCall> calls;  // by index
  // A stream that ends without a reason was broken off.
  Value finish_reason = Value::string("abort");

  void add(const Value& choice) {
    const Value& delta = choice["delta"];
    content += text_of(delta["content"], "content");
    reasoning += text_of(field(delta, {"reasoning_content", "reasoning"}), "reasoning");
    for (const Value& piece : items_of(delta["tool_calls"])) {
      // Some servers give no index, and begin each call with its name.
      const int64_t last = calls.empty() ? -1 : calls.rbegin()->first;
      StreamedCall& call = calls[piece["index"].is_integral() ? piece["index"].as_int()
                                                              : last + (piece["function"]["name"].truthy() ? 1 : 0)];
      if (piece["id"].truthy()) call.id = piece["id"];
      if (call.name.empty()) call.name = text_of(piece["function"]["name"], "name");
      call.arguments += text_of(piece["function"]["arguments"], "arguments");
    }
    if (choice["finish_reason"].truthy()) finish_reason = choice["finish_reason"];
  }

  Value whole() const {
    jinja::List tool_calls;
    const bool is_cut = says_cut_short(with_fields({}, {{"finish_reason", finish_reason}}));
    for (const auto& [index, call] : calls) {
      // Empty arguments would read as a whole call without any, which the model did not make.
      if (is_cut && call.arguments.empty())
        throw SkipRow("bad_tool_arguments", "the stream ends before the arguments of " + excerpt(call.name));
      tool_calls.push_back(with_fields(
          {}, {{"id", call.id}, {"name", Value::string(call.name)}, {"arguments", Value::string(call.arguments)}}));
    }
    return turn_of("assistant", {{"content", Value::string(content)},
                                 {"reasoning_content", Value::string(reasoning)},
                                 {"tool_calls", Value::list(std::move(tool_calls))},
                                 {"finish_reason", finish_reason}});
  }
};

}  // namespace

std::optional<Value> join_chat_chunks(const jinja::List& events) {
  std::map<std::string, StreamedChoice> choices;  // by index
  Value model;
  for (const Value& chunk : events) {
    if (chunk["model"].truthy()) model = chunk["model"];
    for (const Value& choice : items_of(chunk["choices"])) {
      if (choice["delta"].is_dict() || !choices.empty())
        choices[choice["index"].is_missing() ? "0" : to_text(choice["index"])].add(choice);
    }
  }
  if (choices.empty()) return {};
  jinja::List messages;
  for (const auto& [index, choice] : choices) messages.push_back(choice.whole());
  return with_fields({}, {{"model", model}, {"choices", Value::list(std::move(messages))}});
}

}  // namespace draftsmith
