// Reads harmony, the format of gpt-oss. An answer is several messages, each with a header that names its channel.
#include <algorithm>

#include "data/syntaxes/syntaxes.h"

namespace draftsmith {
namespace {

constexpr std::string_view kHarmonyBody = "<|message|>";

std::string_view header_of(const AnswerPart& part) { return part.whole.substr(0, part.whole.find(kHarmonyBody)); }

std::vector<AnswerPart> split_harmony(std::string_view /*prompt*/, std::string_view text) {
  using enum AnswerPart::Kind;
  std::vector<AnswerPart> parts;
  while (!text.empty()) {
    AnswerPart& part = parts.emplace_back(take_part(kContent, text, "", "<|end|>"));
    const std::string_view header = header_of(part);
    const bool has_header = header.size() < part.whole.size() || header.starts_with("<|") || header.starts_with(" to=");
    if (!has_header) continue;
    part.text.remove_prefix(std::min(header.size() + kHarmonyBody.size(), part.text.size()));
    if (holds(header, " to=")) {
      part.kind = kToolCalls;
    } else if (holds(header, "<|channel|>analysis")) {
      part.kind = kReasoning;
    }
  }
  // The template has no place for the commentary that announces a call, but in the reasoning.
  if (!parts.empty() && parts.back().kind == kToolCalls) {
    for (AnswerPart& part : parts) part.kind = part.kind == kContent ? kReasoning : part.kind;
  }
  return parts;
}

// The recipient stands before or after the channel.
std::vector<ToolCall> read_harmony_call(const AnswerPart& part) {
  constexpr std::string_view kRecipient = " to=functions.";
  std::string_view name = header_of(part);
  if (!holds(name, kRecipient)) throw SkipRow("bad_tool_call", "the call is to a built-in tool");
  name.remove_prefix(name.find(kRecipient) + kRecipient.size());
  return {call_with_json(name.substr(0, name.find_first_of(" <")), part.text)};
}

}  // namespace

constexpr AnswerSyntax kHarmonySyntax{"<|channel|>", split_harmony, read_harmony_call, "<|call|>"};

}  // namespace draftsmith
