#include "data/schemas/logged_call.h"
#include "data/conversation_builder.h"
#include "data/turns/turns.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

Value one_question(const Value& text) { return Value::list({turn_of("user", {{"content", text}})}); }

// Returns a request body whose turns are under `messages` and whose system prompt is under `system`.
Value as_chat_request(const Value& stored) {
  const Value body = parsed_if_json(stored);
  if (body.is_list()) return Value::dict({{"messages", body}});
  if (body.is_string() && body.truthy()) return Value::dict({{"messages", one_question(body)}});
  if (body["previous_response_id"].truthy() || body["prompt"].is_dict() ||
      (body["input"].truthy() && body["conversation"].truthy()))
    throw SkipRow("context_not_logged",
                  "the request names a response or a prompt that the server stored, so the log lacks its context");
  const Value messages = parsed_if_json(field(body, {"messages", "input"}));
  if (!messages.truthy() && body["prompt"].truthy())
    throw SkipRow("unknown_form", "it is a call of the Completions API, whose prompt is not a conversation");
  const bool is_text = body["input"].is_string() && !body["messages"].truthy() && !is_turn_list(messages);
  return with_fields(body, {{"messages", is_text             ? one_question(body["input"])
                                         : messages.truthy() ? messages
                                                             : Value()},
                            {"system", field(body, {"system", "instructions"})}});
}

// A request may give instructions in a field and in several turns, whereas most templates take one system message.
void join_system_messages(std::vector<Message>& messages) {
  while (messages.size() > 1 && messages[0].role == Role::kSystem && messages[1].role == Role::kSystem) {
    std::string& text = messages[0].content;
    if (!messages[1].content.empty() && messages[1].content != text)
      text += (text.empty() ? "" : "\n\n") + messages[1].content;
    messages.erase(messages.begin() + 1);
  }
}

}  // namespace

Conversation read_logged_call(const Value& request, const Value& reply, const RowContext& context) {
  const Value body = as_chat_request(request);
  const Value without_system = with_fields(body, {{"system", {}}});
  ConversationBuilder builder(without_system, context.roles, context.remarks, context.rules_version);
  if (const Value& system = body["system"]; system.truthy())
    builder.add_turns(Value::list({turn_of("system", {{system.is_list() ? "parts" : "content", system}})}));
  builder.add_turns(body["messages"]);
  const std::optional<Message> prefill =
      body["add_generation_prompt"].truthy() ? std::nullopt : builder.take_last_answer();
  // A failure's body may be stored as a string too, whereas an answer that is only JSON stays text.
  const Value parsed = parsed_if_json(reply);
  builder.add_reply(parsed["error"].is_dict() && parsed["error"]["message"].is_string() ? parsed : reply);
  Conversation conversation = builder.finish();
  join_system_messages(conversation.messages);

  // A request that ends in the assistant's turn asks the model to go on from that text.
  if (prefill && conversation.has_reply_apart && !conversation.messages.back().content.starts_with(prefill->content)) {
    conversation.messages.back().content.insert(0, prefill->content);
    context.remarks.emplace_back("have a reply that goes on from the start that its request gave it; both are trained");
  }
  if (conversation.why_no_answer.empty()) conversation.why_no_answer = "the log holds no reply to the request";
  return conversation;
}

Value failed_reply() { return Value::dict({{"error", Value::boolean(true)}}); }

void refuse_other_calls(const Value& kind) {
  if (!kind.is_string()) return;
  const std::string path = kind.text().substr(0, kind.text().find('?'));
  for (const std::string_view other :
       {"embed", "rerank", "moderation", "count_tokens", "tokenize", "speech", "transcription"}) {
    if (holds(path.substr(path.rfind('/') + 1), other))
      throw SkipRow("unknown_form", "it records no chat call, but " + excerpt(kind.text()));
  }
}

}  // namespace draftsmith
