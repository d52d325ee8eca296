#pragma once

#include "data/chat_format.h"

namespace draftsmith {

// In OpenAI's form, which read_conversation() reads back as it was.
jinja::Value messages_for_file(const Conversation& conversation);
// Without our own fields, and with the ids that servers require of tool calls and their results.
jinja::Value messages_for_server(Conversation conversation);

// One assistant's message in OpenAI's form. Throws SkipRow.
Message read_answer(const jinja::Value& message, const jinja::Value& tools);

// What the target wrote after `prompt`, in answer to `conversation`. Tool calls are taken out of the text only where
// the template then renders the very same text, since that is what the drafter has to learn.
Message parse_answer(const ChatFormat& format, const Conversation& conversation, std::string_view prompt,
                     std::string_view text, bool cut);

}  // namespace draftsmith
