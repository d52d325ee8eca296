#pragma once

#include "bench/profile.h"
#include "bench/routing.h"
#include "bench/workload.h"
#include "model/precision.h"

namespace draftsmith {

struct DecodeTimes {
  // These two times are means over the decode steps of a single sequence.
  double plain_step_seconds = 0;
  double cycle_seconds = 0;
  double batch_cycle_seconds = 0;  // to draft and verify a block for every sequence of the batch; 0 if not timed
  // The batch throughput is measured on many sequences at once, with sampling.
  int64_t batch = 0;
  double batch_tokens_per_second = 0;
  double prompt_tokens_per_second = 0;
  ExpertLoad load;  // for a mixture of experts, in one step of the batch
  std::vector<OperationTime> profile;
};

// Times prefill and decode steps as `eval` and `regenerate` run them, on random weights and prompts.
DecodeTimes benchmark_decoding(Device& device, const TargetConfig& config, const Precision& precision,
                               const Workload& workload, uint64_t seed);

}  // namespace draftsmith
