#pragma once

#include "decode/chat_model.h"
#include "distill/survey.h"

namespace draftsmith {

// Says how well some answers fit the target. In its own answers, the share of tokens that are its first choice is at
// least the probability that it gives those choices: equal at a temperature of 1, and higher below that. In another
// writer's text it is lower. That holds for a confident target and an unsure one, which no fixed share would.
struct AnswerFit {
  // This is about four times a sample's noise.
  static constexpr double kAllowedShortfall = 0.03;

  int64_t tokens = 0;
  double first_choice_share = 0;
  double expected_share = 0;

  bool looks_own() const { return tokens > 0 && first_choice_share >= expected_share - kAllowedShortfall; }
};

// Scores a sample of each group's answers. The target's layers are loaded one at a time, so any card will do. A group
// that is null, or has no sample short enough, gets a fit of no tokens.
std::vector<AnswerFit> fit_of_answers(Device& device, const DistillSettings& settings, const ChatModel& model,
                                      std::span<const RowGroup* const> groups, const HubSettings& hub, Log& log);

}  // namespace draftsmith
