#pragma once

#include "data/sample.h"
#include "decode/chat_model.h"

namespace draftsmith {

// All that comes before a sample's last answer.
std::vector<int32_t> prompt_of(const SampleView& sample);

// Of the first `settings.limit` rows: each conversation up to its last user turn. Skipped rows are named, and none
// left is a UserError.
std::vector<std::vector<int32_t>> read_prompts(const DecodeSettings& settings, const ChatModel& model, Log& log);

}  // namespace draftsmith
