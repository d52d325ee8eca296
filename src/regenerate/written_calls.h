#pragma once

#include "data/conversation.h"

namespace draftsmith {

// Moves the tool calls that end an answer's content to its tool_calls: Qwen's JSON or Qwen3.5's parameters between
// <tool_call> tags, or Llama's bare JSON. Throws SkipRow where there are none.
void take_written_calls(Message& answer, const jinja::Value& tools);

}  // namespace draftsmith
