#include "eval/answer_parts.h"

#include <algorithm>

#include "data/chat_format.h"
#include "io/files.h"

namespace draftsmith {
namespace {

// Returns the offset just after `tag`, or the end of the text if the answer was cut before it.
size_t end_of_tag(std::string_view text, std::string_view tag, size_t from) {
  const size_t found = text.find(tag, from);
  return found == std::string_view::npos ? text.size() : found + tag.size();
}

// The text may not be UTF-8, since a model can write any bytes.
bool starts_after_spaces_with(std::string_view text, std::string_view tag) {
  return text.substr(std::min(text.size(), text.find_first_not_of(" \n"))).starts_with(tag);
}

// Returns the part of each byte of a text with <think> and <tool_call> tags.
std::vector<std::string_view> parts_by_tags(std::string_view prompt, const std::string& text) {
  std::vector<std::string_view> by_byte(text.size() + 1, "answer");
  const auto mark = [&](size_t from, size_t end, std::string_view part) {
    std::ranges::fill(std::span(by_byte).subspan(from, end - from), part);
    return end;
  };
  size_t at = 0;
  if (ends_in_open_think_block(as_valid_utf8(prompt)) || starts_after_spaces_with(text, "<think>"))
    at = mark(0, end_of_tag(text, "</think>", 0), "reasoning");
  // Llama writes a tool call as the whole answer, in bare JSON or after a tag that nothing closes.
  if (const std::string_view rest = std::string_view(text).substr(at);
      starts_after_spaces_with(rest, "<|python_tag|>") || starts_after_spaces_with(rest, R"({"name":)"))
    at = mark(at, text.size(), "tool call");
  while ((at = text.find("<tool_call>", at)) != std::string::npos)
    at = mark(at, end_of_tag(text, "</tool_call>", at), "tool call");
  return by_byte;
}

std::vector<std::string_view> parts_by_syntax(const AnswerSyntax& syntax, std::string_view prompt,
                                              std::string_view text) {
  std::vector<std::string_view> by_byte;
  for (const AnswerPart& part : syntax.split(prompt, text)) {
    using enum AnswerPart::Kind;
    by_byte.resize(by_byte.size() + part.whole.size(), part.kind == kReasoning   ? "reasoning"
                                                       : part.kind == kToolCalls ? "tool call"
                                                                                 : "answer");
  }
  by_byte.emplace_back("answer");
  return by_byte;
}

}  // namespace

std::vector<std::string_view> parts_of_answer(std::string_view prompt, std::span<const std::string> pieces,
                                              const AnswerSyntax* syntax) {
  std::string text;
  for (const std::string& piece : pieces) text += piece;
  const std::vector<std::string_view> by_byte =
      syntax != nullptr ? parts_by_syntax(*syntax, prompt, text) : parts_by_tags(prompt, text);
  std::vector<std::string_view> parts;
  for (size_t offset = 0; const std::string& piece : pieces) {
    parts.push_back(by_byte[offset]);
    offset += piece.size();
  }
  return parts;
}

}  // namespace draftsmith
