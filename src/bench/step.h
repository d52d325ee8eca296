#pragma once

#include <string>
#include <vector>

#include "bench/profile.h"
#include "bench/routing.h"
#include "bench/workload.h"
#include "plan/offload_plan.h"

namespace draftsmith {

struct StepTimes {
  // These three times are medians over the timed steps.
  double step_seconds = 0;
  double target_seconds = 0;
  double update_seconds = 0;  // the optimiser's update
  double first_step_seconds = 0;
  double flops = 0;  // matmuls only
  int64_t peak_bytes = 0;
  float last_loss = 0;
  // For a mixture of experts, the other times are with even routing.
  double skewed_target_seconds = 0;
  std::vector<ExpertLoad> loads;
  std::vector<OperationTime> profile;  // one extra step, slowest operation first
  OffloadPlan offloading;
};

// Times the step that `train` runs, on random weights and tokens.
StepTimes benchmark_step(Device& device, const TargetConfig& config, const Precision& precision,
                         const Workload& workload, uint64_t seed, Log& log);

}  // namespace draftsmith
