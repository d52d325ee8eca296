// Reads the items of OpenAI's Responses API. Its message items are plain turns already.
#include "data/conversation_builder.h"
#include "data/turns/turns.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

// A summary of the reasoning was written afterwards, and is not text that the model generated.
Value reasoning_of(const Value& item) {
  std::string text;
  for (const Value& part : items_of(item["content"])) text += text_of(part["text"], "reasoning");
  return Value::string(std::move(text));
}

}  // namespace

Turns read_responses_item(const Value& turn, const TurnContext&) {
  const Value& type = turn["type"];
  if (!turn["role"].is_missing()) return {};
  if (is_text_among(type, {"reasoning"})) return {{turn_of("assistant", {{"reasoning_content", reasoning_of(turn)}})}};
  if (is_text_among(type, {"function_call"})) {
    const Value call = Value::dict({{"id", turn["call_id"]}, {"name", turn["name"]}, {"arguments", turn["arguments"]}});
    return {{turn_of("assistant", {{"tool_calls", call}})}};
  }
  if (is_text_among(type, {"function_call_output"}))
    return {{turn_of("tool", {{"tool_call_id", turn["call_id"]}, {"content", turn["output"]}})}};
  if (type.is_string() && turn["from"].is_missing())
    throw SkipRow("bad_message",
                  "an item of type " + excerpt(type.text()) + " is no message, reasoning or function call");
  return {};
}

}  // namespace draftsmith
