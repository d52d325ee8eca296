#include "data/turns/turns.h"

namespace draftsmith {

jinja::List plain_turns(const jinja::Value& turn, const TurnContext& context) {
  for (const auto read : {read_responses_item, read_tool_role, read_content_blocks, read_hermes_tags}) {
    if (Turns turns = read(turn, context)) return std::move(*turns);
  }
  return {turn};
}

jinja::Value turn_of(const std::string& role, const jinja::Dict& fields) {
  return with_fields(jinja::Value::dict({{"role", jinja::Value::string(role)}}), fields);
}

}  // namespace draftsmith
