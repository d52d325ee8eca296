// Reads turns whose content is a list of blocks that include tool calls and results, as in Anthropic's Messages API and
// OpenTelemetry's GenAI conventions.
#include <algorithm>

#include "data/conversation_builder.h"
#include "data/turns/turns.h"

namespace draftsmith {
namespace {

using jinja::Value;

bool is_call_block(const Value& block) { return is_text_among(block["type"], {"tool_use", "tool_call"}); }
bool is_result_block(const Value& block) { return is_text_among(block["type"], {"tool_result", "tool_call_response"}); }
bool is_redacted(const Value& block) { return is_text_among(block["type"], {"redacted_thinking"}); }

// OpenTelemetry keeps a part's text under `content`, and says what a file holds under `modality`.
Value as_content_part(const Value& block) {
  if (block["modality"].is_string()) return with_fields(block, {{"type", block["modality"]}});
  if (is_text_among(block["type"], {"refusal"})) return with_fields(block, {{"text", block["refusal"]}});
  return block["text"].is_missing() && block["content"].is_string() ? with_fields(block, {{"text", block["content"]}})
                                                                    : block;
}

Value result_turn(const Value& block) {
  return turn_of("tool", {{"tool_call_id", field(block, {"tool_use_id", "id"})},
                          {"content", field(block, {"content", "response", "result"})}});
}

}  // namespace

Turns read_content_blocks(const Value& turn, const TurnContext&) {
  const bool has_parts = turn["content"].is_missing() && turn["parts"].is_list();
  const Value blocks = has_parts ? turn["parts"] : turn["content"];
  const auto is_special = [](const Value& block) {
    return is_call_block(block) || is_result_block(block) || is_redacted(block) ||
           is_text_among(block["type"], {"refusal"});
  };
  if (!has_parts && std::ranges::none_of(items_of(blocks), is_special)) return {};

  // The results come first, each as a tool's turn, whichever role they were sent under.
  jinja::List turns;
  jinja::List parts;
  jinja::List calls;
  for (const Value& block : blocks.items()) {
    if (is_result_block(block)) {
      turns.push_back(result_turn(block));
    } else if (is_call_block(block)) {
      calls.push_back(with_fields(block, {{"arguments", field(block, {"input", "arguments"})}}));
    } else if (!is_redacted(block)) {
      parts.push_back(as_content_part(block));
    }
  }
  if (turns.empty() || !parts.empty() || !calls.empty()) {
    turns.push_back(with_fields(turn, {{"content", Value::list(std::move(parts))},
                                       {"tool_calls", calls.empty() ? turn["tool_calls"] : Value::list(calls)}}));
  }
  return turns;
}

}  // namespace draftsmith
