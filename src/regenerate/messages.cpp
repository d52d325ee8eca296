#include "regenerate/messages.h"

#include <deque>
#include <format>
#include <functional>
#include <span>

#include "data/rows.h"
#include "data/schemas/schemas.h"
#include "regenerate/written_calls.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

jinja::Dict fields_of(const Message& message) {
  const bool inline_reasoning = !message.content_with_reasoning.empty();
  jinja::Dict fields = {
      {"role", Value::string(std::string(name_of(message.role)))},
      {"content", Value::string(inline_reasoning ? message.content_with_reasoning : message.content)}};
  if (!inline_reasoning && !message.reasoning.empty())
    fields.emplace_back("reasoning_content", Value::string(message.reasoning));
  fields.insert(fields.end(), message.labels.begin(), message.labels.end());
  jinja::List calls;
  for (const ToolCall& call : message.tool_calls) {
    jinja::Dict entries = {{"type", Value::string("function")},
                           {"function", Value::dict({{"name", Value::string(call.name)},
                                                     {"arguments", Value::string(to_json(call.arguments))}})}};
    if (!call.id.is_missing()) entries.emplace(entries.begin(), "id", call.id);
    calls.push_back(Value::dict(std::move(entries)));
  }
  if (!calls.empty()) fields.emplace_back("tool_calls", Value::list(std::move(calls)));
  return fields;
}

std::string rendered_answer(const ChatFormat& format, Conversation conversation, const Message& answer) {
  Remarks unused;
  conversation.messages.push_back(answer);
  return format
      .render_turn(conversation, format.template_messages(conversation), conversation.messages.size() - 1, unused)
      .answer;
}

Message answer_with_content(std::string_view text) {
  return read_answer(Value::dict({{"content", Value::string(std::string(text))}}), Value::none());
}

// Returns the answer as `take_calls` changes it, if the template renders both to the same text.
Message with_calls_if_same(const ChatFormat& format, const Conversation& conversation, const Message& answer,
                           const std::function<void(Message&)>& take_calls) {
  if (answer.cut || conversation.tools.is_missing()) return answer;
  Message with_calls = answer;
  with_calls.content_with_reasoning.clear();
  bool same_text = false;
  catch_skip([&] {
    take_calls(with_calls);
    same_text = rendered_answer(format, conversation, with_calls) == rendered_answer(format, conversation, answer);
  });
  return same_text ? with_calls : answer;
}

Message parse_parts(const ChatFormat& format, const Conversation& conversation, std::span<const AnswerPart> parts,
                    bool cut) {
  const AnswerSyntax& syntax = *format.syntax();
  std::string reasoning;
  std::string content;
  std::string written_calls;
  std::vector<ToolCall> calls;
  bool has_malformed_call = false;
  for (const AnswerPart& part : parts) {
    if (part.kind == AnswerPart::Kind::kToolCalls) {
      written_calls += part.whole;
      has_malformed_call |=
          catch_skip([&] { std::ranges::move(syntax.read_calls(part), std::back_inserter(calls)); }).has_value();
    } else if (part.kind == AnswerPart::Kind::kContent) {
      content += part.text;
    } else if (!trim(part.text).empty()) {
      reasoning += std::format("{}{}", reasoning.empty() ? "" : "\n\n", trim(part.text));
    }
  }
  const bool can_keep_text = syntax.stop_after_calls.empty();
  Message answer = answer_with_content(can_keep_text ? content + written_calls : content);
  if (!reasoning.empty()) answer.reasoning = reasoning;
  answer.cut = cut;
  if (can_keep_text) {
    if (calls.empty()) return answer;
    return with_calls_if_same(format, conversation, answer, [&](Message& changed) {
      changed.content = answer_with_content(content).content;
      changed.tool_calls = calls;
    });
  }
  // An answer whose calls cannot be kept counts as cut before them, so that the drafter learns no false end.
  answer.cut |= has_malformed_call;
  if (!answer.cut) answer.tool_calls = std::move(calls);
  return answer;
}

}  // namespace

Value messages_for_file(const Conversation& conversation) {
  jinja::List messages;
  for (const Message& message : conversation.messages) {
    jinja::Dict fields = fields_of(message);
    if (message.role == Role::kAssistant && !message.train) {
      fields.emplace_back("train", Value::boolean(false));
    } else if (message.role == Role::kAssistant) {
      fields.emplace_back("finish_reason", Value::string(message.cut                  ? "length"
                                                         : message.tool_calls.empty() ? "stop"
                                                                                      : "tool_calls"));
    }
    messages.push_back(Value::dict(std::move(fields)));
  }
  return Value::list(std::move(messages));
}

Value messages_for_server(Conversation conversation) {
  jinja::List messages;
  std::deque<Value> unanswered;
  for (Message& message : conversation.messages) {
    if (message.role == Role::kAssistant) unanswered.clear();
    for (ToolCall& call : message.tool_calls) {
      if (call.id.is_missing()) call.id = Value::string(std::format("call_{}_{}", messages.size(), unanswered.size()));
      unanswered.push_back(call.id);
    }
    if (message.role == Role::kTool && !unanswered.empty()) {
      // The id is inserted first, so that a tool_call_id of the message's own overrides it.
      message.labels.emplace(message.labels.begin(), "tool_call_id", unanswered.front());
      unanswered.pop_front();
    }
    messages.push_back(Value::dict(fields_of(message)));
  }
  return Value::list(std::move(messages));
}

Message read_answer(const Value& message, const Value& tools) {
  jinja::Dict fields = message.entries();
  fields.emplace_back("role", Value::string("assistant"));
  Remarks unused;
  // A new answer's text is the target's own, so no other API's tags in it are read.
  return read_conversation(Value::dict({{"messages", Value::list({Value::dict(std::move(fields))})}, {"tools", tools}}),
                           {.rules_version = 2}, unused)
      .messages.front();
}

Message parse_answer(const ChatFormat& format, const Conversation& conversation, std::string_view prompt,
                     std::string_view text, bool cut) {
  if (text.starts_with(format.space_before_content())) text.remove_prefix(format.space_before_content().size());
  if (format.syntax() != nullptr) return parse_parts(format, conversation, format.syntax()->split(prompt, text), cut);
  Message answer = answer_with_content(std::format("{}{}", ends_in_open_think_block(prompt) ? "<think>" : "", text));
  if (format.knows_think_tags()) answer.content_with_reasoning.clear();
  answer.cut = cut;
  return with_calls_if_same(format, conversation, answer,
                            [&](Message& changed) { take_written_calls(changed, conversation.tools); });
}

}  // namespace draftsmith
