#pragma once

#include "regenerate/server.h"

// These functions send requests in OpenAI's form, and return the whole reply. They throw as ServerConnection does.
namespace draftsmith {

// Settings that the user did not give are left out, so that the server applies its own defaults.
jinja::Dict common_request_fields(const EndpointSettings& endpoint, const DecodeSettings& settings, int64_t max_tokens);

jinja::Value ask_for_answer(ServerConnection& server, jinja::Dict fields, const Conversation& conversation);
jinja::Value ask_for_continuation(ServerConnection& server, jinja::Dict fields, std::span<const int32_t> tokens);

}  // namespace draftsmith
