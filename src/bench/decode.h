#pragma once

#include "bench/profile.h"
#include "bench/workload.h"
#include "model/precision.h"

namespace draftsmith {

struct DecodeTimes {
  // Means, for one sequence.
  double plain_step_seconds = 0;
  double cycle_seconds = 0;
  // With many, sampled.
  int64_t batch = 0;
  double batch_tokens_per_second = 0;
  double prompt_tokens_per_second = 0;
  std::vector<OperationTime> profile;
};

// Times the passes that `eval` and `regenerate` run, on random weights and prompts.
DecodeTimes benchmark_decoding(Device& device, const TargetConfig& config, const Precision& precision,
                               const Workload& workload, uint64_t seed);

}  // namespace draftsmith
