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
  jinja::Value row;
  // Only with_recorded_answers() fills the rest.
  std::vector<int32_t> answer;
  bool is_answer_cut = false;
};

// Returns the tokens that come before the sample's last answer.
std::vector<int32_t> prompt_of(const SampleView& sample);

// Returns a prompt for each of the rows that --limit or --sample chooses, in the data's order. `model` may be null.
// Logs the rows that it skips, and throws UserError if no row is left.
std::vector<Prompt> read_prompts(const EvalSettings& settings, const ChatModel* model, const HubSettings& hub,
                                 Log& log);

// Returns the prompts whose rows have an answer, each with the tokens of its last answer and of all before that. Throws
// UserError if there is none.
std::vector<Prompt> with_recorded_answers(std::span<const Prompt> prompts, const EvalSettings& settings,
                                          const ChatModel& model, Log& log);

}  // namespace draftsmith
