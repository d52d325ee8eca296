#pragma once

#include "data/sample.h"
#include "decode/chat_model.h"

namespace draftsmith {

// Returns the tokens that come before the sample's last answer.
std::vector<int32_t> prompt_of(const SampleView& sample);

// Returns one prompt for each of the first `settings.limit` rows: the conversation up to its last user turn. Logs the
// rows that it skips, and throws UserError if no row is left.
std::vector<std::vector<int32_t>> read_prompts(const DecodeSettings& settings, const ChatModel& model,
                                               const HubSettings& hub, Log& log);

}  // namespace draftsmith
