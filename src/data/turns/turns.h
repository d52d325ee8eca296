#pragma once

#include <optional>

#include "data/conversation.h"

namespace draftsmith {

struct TurnContext {
  const RoleNames& roles;
  bool has_tools;
};

// Returns the turns in OpenAI's form that one stored turn stands for. Throws SkipRow if the turn is malformed.
jinja::List plain_turns(const jinja::Value& turn, const TurnContext& context);

// Each way to write a turn is one file in this folder and one row in turns.cpp. Its function returns nothing for a turn
// that is written in another way.
using Turns = std::optional<jinja::List>;
Turns read_content_blocks(const jinja::Value& turn, const TurnContext& context);
Turns read_hermes_tags(const jinja::Value& turn, const TurnContext& context);
Turns read_responses_item(const jinja::Value& turn, const TurnContext& context);
Turns read_tool_role(const jinja::Value& turn, const TurnContext& context);

// Returns a turn of this role with these fields.
jinja::Value turn_of(const std::string& role, const jinja::Dict& fields);

}  // namespace draftsmith
