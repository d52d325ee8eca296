#pragma once

#include <string>
#include <vector>

#include "model/precision.h"
#include "model/target/config.h"

namespace draftsmith {

// The defaults are the reference workload: see docs/performance.md.
struct StepWorkload {
  int64_t tokens = 8192;
  int64_t document_length = 4096;
  double anchor_rate = 1.0 / 16;
  int64_t warm_up_steps = 3;
  int64_t steps = 10;
  bool profile = false;
};

struct StepTimes {
  struct Operation {
    std::string name;
    int64_t calls = 0;
    double seconds = 0;
    double flops = 0;
  };

  // Medians.
  double step_seconds = 0;
  double target_seconds = 0;
  double first_step_seconds = 0;
  double flops = 0;  // of matrix products
  int64_t peak_bytes = 0;
  float last_loss = 0;
  std::vector<Operation> profile;  // of one further step, slowest first
};

// Times the step that `train` runs, on random weights and tokens.
StepTimes benchmark_step(Device& device, const TargetConfig& config, const Precision& precision,
                         const StepWorkload& workload, uint64_t seed);

}  // namespace draftsmith
