#pragma once

#include "eval/comparison.h"
#include "eval/server_trial.h"

namespace draftsmith {

// Compares a server's acceptance length with the first drafter's in Draftsmith, at the server's count of draft tokens.
struct ServerGap {
  Candidate ours;
  double difference = 0;  // of the server's from ours, as a share of ours
  bool agrees = false;
  std::vector<std::string> likely_causes;  // those with evidence first; empty if the two agree

  static ServerGap of(const ServerTrial& server, const Evaluation& evaluation, std::span<const Prompt> prompts);
};

}  // namespace draftsmith
