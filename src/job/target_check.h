#pragma once

#include "job/job.h"
#include "model/target/target.h"

namespace draftsmith {

// Answers with a smaller share of the target's first choices are probably not its own.
inline constexpr double kLowFirstChoiceShare = 0.7;

struct ProbeLimits {
  BatchBounds bounds;
  int64_t chunk_tokens = 0;
};

// Runs the whole target on a few of the job's samples, in a batch within `limits`, and returns a line for the log.
// Throws UserError if the tapped hidden states are zero or not finite, or if the perplexity is too high for a working
// model.
std::string check_target(Device& device, Target& target, const TrainSettings& settings, const Job& job,
                         const ProbeLimits& limits, Log& log);

// Allocates the most memory that check_target() can need, so that a dry run can measure it.
void dry_run_target_check(Device& device, Target& target, const DrafterConfig& drafter, const ProbeLimits& limits);

}  // namespace draftsmith
