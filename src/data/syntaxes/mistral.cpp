// Reads Mistral's reasoning and tool calls. Older models write a JSON list of calls, and newer ones a marker for each.
#include "data/syntaxes/syntaxes.h"
#include "data/tool_calls.h"

namespace draftsmith {
namespace {

constexpr std::string_view kMistralCalls = "[TOOL_CALLS]";
constexpr std::string_view kMistralOpen = "[THINK]";
constexpr std::string_view kMistralClose = "[/THINK]";

std::vector<AnswerPart> split_mistral(std::string_view /*prompt*/, std::string_view text) {
  using enum AnswerPart::Kind;
  std::vector<AnswerPart> parts;
  if (text.starts_with(kMistralOpen)) parts.push_back(take_part(kReasoning, text, kMistralOpen, kMistralClose));
  parts.push_back(take_content(text, {kMistralCalls}));
  while (!text.empty()) {
    const std::string_view whole = text.substr(0, text.find(kMistralCalls, kMistralCalls.size()));
    parts.push_back({kToolCalls, whole, whole.substr(kMistralCalls.size())});
    text.remove_prefix(whole.size());
  }
  return parts;
}

std::vector<ToolCall> read_mistral_calls(const AnswerPart& part) {
  using jinja::Value;
  std::string_view rest = part.text;
  if (!holds(rest, "[ARGS]")) return read_tool_calls(Value::string(std::string(rest)), Value::none());
  std::string_view name_and_id = take_part(part.kind, rest, "", "[ARGS]").text;
  ToolCall call = call_with_json(take_part(part.kind, name_and_id, "", "[CALL_ID]").text, rest);
  if (!name_and_id.empty()) call.id = Value::string(std::string(name_and_id));
  return {call};
}

}  // namespace

constexpr AnswerSyntax kMistralSyntax{kMistralCalls, split_mistral, read_mistral_calls, "",
                                      kMistralOpen,  kMistralClose};

}  // namespace draftsmith
