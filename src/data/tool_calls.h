#pragma once

#include <vector>

#include "data/conversation.h"

namespace draftsmith {

// These functions throw SkipRow.

// Returns a list of tool definitions as a server receives them, or none.
jinja::Value read_tools(const jinja::Value& field);
// Works as read_tools() does, and also takes the flat tools of the Responses and Messages APIs.
jinja::Value nest_flat_tools(const jinja::Value& field);

// `field` holds one call or a list of them, with or without OpenAI's wrapping.
std::vector<ToolCall> read_tool_calls(const jinja::Value& field, const jinja::Value& tools);

}  // namespace draftsmith
