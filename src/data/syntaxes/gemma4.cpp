// Reads Gemma 4's thought channel, and its tool calls, whose arguments are like JSON with bare keys and its own quotes.
#include <algorithm>

#include "data/syntaxes/syntaxes.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

constexpr std::string_view kGemmaThought = "<|channel>thought\n";
constexpr std::string_view kGemmaCall = "<|tool_call>";
constexpr std::string_view kGemmaQuote = R"(<|"|>)";

std::vector<AnswerPart> split_gemma4(std::string_view prompt, std::string_view text) {
  using enum AnswerPart::Kind;
  std::vector<AnswerPart> parts;
  // After a tool's result, the prompt opens the channel.
  if (prompt.ends_with(kGemmaThought)) parts.push_back(take_part(kReasoning, text, "", "<channel|>"));
  while (!text.empty()) {
    if (text.starts_with("<|channel>")) {
      AnswerPart& part = parts.emplace_back(take_part(kReasoning, text, kGemmaThought, "<channel|>"));
      if (!part.whole.starts_with(kGemmaThought))
        part.text.remove_prefix(std::min(part.text.find('\n'), part.text.size()));
    } else if (text.starts_with(kGemmaCall)) {
      parts.push_back(take_part(kToolCalls, text, kGemmaCall, "<tool_call|>"));
    } else {
      parts.push_back(take_content(text, {"<|channel>", kGemmaCall}));
    }
  }
  return parts;
}

std::string gemma_arguments_as_json(std::string_view text) {
  const auto quoted = [](std::string_view word) { return to_json(jinja::Value::string(std::string(word))); };
  std::string json;
  while (!text.empty()) {
    if (text.starts_with(kGemmaQuote)) {
      json += quoted(take_part(AnswerPart::Kind::kContent, text, kGemmaQuote, kGemmaQuote).text);
      continue;
    }
    const size_t end = std::min({text.find_first_of("{}[],:"), text.find(kGemmaQuote), text.size()});
    const std::string_view word = trim(text.substr(0, end));
    const bool is_key = text.substr(end).starts_with(':') && !word.empty();
    json += is_key ? quoted(word) : std::string(end == 0 ? text.substr(0, 1) : word == "None" ? "null" : word);
    text.remove_prefix(std::max<size_t>(end, 1));
  }
  return json;
}

std::vector<ToolCall> read_gemma4_call(const AnswerPart& part) {
  constexpr std::string_view kStart = "call:";
  const size_t brace = part.text.find('{');
  if (!part.text.starts_with(kStart) || brace == std::string_view::npos)
    throw SkipRow("bad_tool_call", "the call is not of the form call:NAME{...}");
  return {call_with_json(part.text.substr(kStart.size(), brace - kStart.size()),
                         gemma_arguments_as_json(part.text.substr(brace)))};
}

}  // namespace

constexpr AnswerSyntax kGemma4Syntax{"<channel|>", split_gemma4, read_gemma4_call, "<|tool_response>"};

}  // namespace draftsmith
