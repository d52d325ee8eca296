#pragma once

#include "data/conversation.h"
#include "data/schemas/schemas.h"

namespace draftsmith {

// Reads one logged call of a chat API. `request` is a list of turns, or a request body of the Chat Completions,
// Responses or Messages API. `reply` is in any form that read_reply() takes. Both may be strings of JSON. Throws
// SkipRow.
Conversation read_logged_call(const jinja::Value& request, const jinja::Value& reply, const RowContext& context);

// Returns the reply to give for a call that its log marks as failed.
jinja::Value failed_reply();

// Throws SkipRow if a call's URL or type shows that it did something other than chat.
void refuse_other_calls(const jinja::Value& kind);

}  // namespace draftsmith
