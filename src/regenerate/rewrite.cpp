#include "regenerate/rewrite.h"

#include <algorithm>

#include "core/random.h"
#include "io/digest.h"
#include "regenerate/messages.h"

namespace draftsmith {

Rewrite::Rewrite(const Row& row, const RowOptions& options)
    : number_(row.number), place_(row.place), input_digest_(digest_of(row)), row_(row.parse()) {
  Remarks unused;
  original_ = read_conversation(row_, options, unused);
  row_ = options.columns.apply(row_);
  if (std::ranges::count(original_.messages, Role::kUser, &Message::role) == 0)
    throw SkipRow("no_user_turn", "no message is the user's");
  // A conversation that ends with a user's message or a tool's result gets a new final answer too.
  if (const Role last = original_.messages.back().role; last == Role::kUser || last == Role::kTool)
    original_.messages.push_back({.role = Role::kAssistant});
  rewritten_.tools = original_.tools;
  rewritten_.template_variables = original_.template_variables;
  copy_up_to_next_answer();
  if (!wants_answer()) throw SkipRow("no_assistant_turn", "every answer is switched off or part of the prompt");
}

uint64_t Rewrite::key(uint64_t seed) const { return random_key(seed, RandomStream::kSampling, number_, answers_); }

bool Rewrite::original_has(Role role, size_t index) const {
  return index < original_.messages.size() && original_.messages[index].role == role;
}

bool Rewrite::has_later_answer() const {
  return std::ranges::any_of(std::span(original_.messages).subspan(rewritten_.messages.size() + 1),
                             [](const Message& message) { return message.role == Role::kAssistant && message.train; });
}

void Rewrite::copy_up_to_next_answer() {
  std::vector<Message>& messages = rewritten_.messages;
  while (messages.size() < original_.messages.size()) {
    const Message& next = original_.messages[messages.size()];
    if (next.role == Role::kAssistant && next.train && std::ranges::count(messages, Role::kUser, &Message::role) > 0)
      return;
    messages.push_back(next);
  }
  end(kWhole);
}

void Rewrite::add_answer(Message answer) {
  const size_t index = rewritten_.messages.size();
  const std::vector<ToolCall>& old_calls = original_.messages[index].tool_calls;
  // The original tool results are reused if the new answer calls the same tools. If no tool result follows, the
  // conversation can continue only if the new answer calls no tool.
  const bool same_tools = std::ranges::equal(answer.tool_calls, old_calls, {}, &ToolCall::name, &ToolCall::name);
  const bool can_go_on = original_has(Role::kTool, index + 1) ? same_tools : answer.tool_calls.empty();
  for (size_t call = 0; same_tools && call < old_calls.size(); ++call) answer.tool_calls[call].id = old_calls[call].id;
  const bool cut = answer.cut;
  rewritten_.messages.push_back(std::move(answer));
  ++answers_;
  length_at_last_answer_ = rewritten_.messages.size();
  copy_up_to_next_answer();
  if (cut) {
    end(kCut);
  } else if (wants_answer() && !can_go_on) {
    end("other_tool_calls");
  }
}

void Rewrite::end(std::string_view why) {
  ending_ = why;
  rewritten_.messages.resize(length_at_last_answer_);
}

jinja::Dict Rewrite::fields() const {
  jinja::Dict fields = row_.entries();
  std::erase_if(fields,
                [&](const auto& entry) { return entry.first == "regenerated" || is_text_key(row_, entry.first); });
  fields.emplace_back("messages", messages_for_file(rewritten_));
  if (!rewritten_.tools.is_missing()) fields.emplace_back("tools", rewritten_.tools);
  if (!rewritten_.template_variables.empty())
    fields.emplace_back("chat_template_kwargs", jinja::Value::dict(rewritten_.template_variables));
  return jinja::Value::dict(std::move(fields)).entries();
}

std::string digest_of(const Row& row) { return digest(row.text.json); }

}  // namespace draftsmith
