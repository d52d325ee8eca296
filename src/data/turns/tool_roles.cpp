// Reads ms-swift's turns, in which each tool call and each result has a role of its own.
#include "data/conversation_builder.h"
#include "data/turns/turns.h"

namespace draftsmith {

using jinja::Value;

Turns read_tool_role(const Value& turn, const TurnContext&) {
  const Value role = field(turn, {"role", "from"});
  if (is_text_among(role, {"tool_response", "tool_result"}))
    return {{with_fields(turn, {{"role", Value::string("tool")}})}};
  if (is_text_among(role, {"tool_call"})) return {{with_fields(turn, {{"role", Value::string("function_call")}})}};
  return {};
}

}  // namespace draftsmith
