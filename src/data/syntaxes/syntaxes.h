#pragma once

#include <string_view>
#include <vector>

#include "data/conversation.h"
#include "text/chat_template.h"

namespace draftsmith {

// Names one part of the text that a model wrote.
struct AnswerPart {
  enum class Kind : uint8_t { kReasoning, kContent, kToolCalls };

  Kind kind;
  std::string_view whole;  // with the part's markers
  std::string_view text;
};

// Describes how a family marks reasoning and tool calls, where that is not with <think> and <tool_call> tags. Each
// syntax is one file in this folder and one row in syntaxes.cpp.
struct AnswerSyntax {
  std::string_view marker;  // A template that mentions this has the syntax.
  // The parts cover the whole text, which may have been cut anywhere and need not be UTF-8.
  std::vector<AnswerPart> (*split)(std::string_view prompt, std::string_view text);
  // Throws SkipRow if the calls are malformed.
  std::vector<ToolCall> (*read_calls)(const AnswerPart& part);
  // This token ends an answer that calls a tool. Such a call cannot stay in the content, which ends with another.
  std::string_view stop_after_calls;
  // Reasoning goes into the content between these markers, if the template mentions them and has no field for it.
  std::string_view open_reasoning;
  std::string_view close_reasoning;

  // Returns null if no row fits.
  static const AnswerSyntax* of(const ChatTemplate& chat_template);
};

extern const AnswerSyntax kGemma4Syntax;
extern const AnswerSyntax kHarmonySyntax;
extern const AnswerSyntax kMistralSyntax;

// Removes a part from the front of `text`: `open` if it is there, and all up to and with `close`, or else to the end.
AnswerPart take_part(AnswerPart::Kind kind, std::string_view& text, std::string_view open, std::string_view close);
// Removes the content before the first of `markers` from the front of `text`.
AnswerPart take_content(std::string_view& text, std::initializer_list<std::string_view> markers);
// Makes a call from a function's name and its arguments in JSON. Throws SkipRow if they are not an object.
ToolCall call_with_json(std::string_view name, std::string_view arguments);

}  // namespace draftsmith
