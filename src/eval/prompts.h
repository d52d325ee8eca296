#pragma once

#include "data/sample.h"
#include "decode/chat_model.h"
#include "eval/settings.h"

namespace draftsmith {

struct Prompt {
  std::vector<int32_t> tokens;               // empty if there is no target to tokenise with
  std::optional<Conversation> conversation;  // up to its last user turn; empty for rendered text or token ids
  std::string source;                        // the value of --data that it came from
  std::string group;                         // the value of the field that --by names
};

// Returns the tokens that come before the sample's last answer.
std::vector<int32_t> prompt_of(const SampleView& sample);

// Returns a prompt for each of the rows that --limit or --sample chooses, in the data's order. `model` may be null.
// Logs the rows that it skips, and throws UserError if no row is left.
std::vector<Prompt> read_prompts(const EvalSettings& settings, const ChatModel* model, const HubSettings& hub,
                                 Log& log);

}  // namespace draftsmith
