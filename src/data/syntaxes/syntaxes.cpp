#include "data/syntaxes/syntaxes.h"

#include <algorithm>

namespace draftsmith {

const AnswerSyntax* AnswerSyntax::of(const ChatTemplate& chat_template) {
  for (const AnswerSyntax* syntax : {&kHarmonySyntax, &kGemma4Syntax, &kMistralSyntax}) {
    if (chat_template.mentions(syntax->marker)) return syntax;
  }
  return nullptr;
}

AnswerPart take_part(AnswerPart::Kind kind, std::string_view& text, std::string_view open, std::string_view close) {
  const size_t start = text.starts_with(open) ? open.size() : 0;
  const size_t end = std::min(text.find(close, start), text.size());
  const AnswerPart part{kind, text.substr(0, end + close.size()), text.substr(start, end - start)};
  text.remove_prefix(part.whole.size());
  return part;
}

AnswerPart take_content(std::string_view& text, std::initializer_list<std::string_view> markers) {
  std::string_view content = text;
  for (const std::string_view marker : markers) content = content.substr(0, content.find(marker));
  text.remove_prefix(content.size());
  return {AnswerPart::Kind::kContent, content, content};
}

ToolCall call_with_json(std::string_view name, std::string_view arguments) {
  const jinja::Value parsed = unpack_json(jinja::Value::string(std::string(arguments)), name, "bad_tool_arguments");
  if (name.empty() || !parsed.is_dict()) throw SkipRow("bad_tool_call", "a call needs a name and an object");
  return {.name = std::string(name), .arguments = parsed};
}

}  // namespace draftsmith
