#pragma once

#include "data/chat_format.h"

namespace draftsmith {

// Returns the messages in OpenAI's form, from which read_conversation() restores the same conversation.
jinja::Value messages_for_file(const Conversation& conversation);
// Returns the messages without Draftsmith's own fields, and with the ids that servers need on tool calls and results.
jinja::Value messages_for_server(Conversation conversation);

// Reads one assistant message in OpenAI's form. Throws SkipRow if it is malformed.
Message read_answer(const jinja::Value& message, const jinja::Value& tools);

// Parses the text that the target generated after `prompt`, in answer to `conversation`. Where tool calls could stay in
// the content, they are extracted only if the template renders them back to the same text, which the drafter must
// learn.
Message parse_answer(const ChatFormat& format, const Conversation& conversation, std::string_view prompt,
                     std::string_view text, bool cut);

}  // namespace draftsmith
