#pragma once

#include <vector>

#include "data/batch_plan.h"
#include "model/drafter/config.h"
#include "train/objective.h"

namespace draftsmith {

// The defaults are the reference workload of docs/performance.md.
struct Workload {
  int64_t tokens = 8192;
  int64_t document_length = 4096;
  double anchor_rate = 1.0 / 16;
  int64_t warm_up_steps = 3;
  int64_t steps = 10;
  std::string arch;
  int64_t block_size = 16;
  Method method;  // defaults to the DFlash paper's method
  bool profile = false;
  std::optional<int64_t> gpu_bytes;  // If this is set, the step is planned as in training.
  // These two settings are for the decoding benchmark.
  int64_t context = 1024;
  int64_t batch = 128;

  // Returns documents of random tokens whose loss masks are all ones.
  std::vector<Sample> documents(int64_t vocabulary, uint64_t seed) const;
  // Returns settings for one micro-batch per step, with one extra step for the profile.
  BatchPlan::Settings batching(uint64_t seed) const;
};

// Returns a drafter with four sliding-window layers and one full-attention layer.
DrafterConfig benchmark_drafter(const TargetConfig& target, const Workload& workload = {});

double median(std::vector<double> values);

}  // namespace draftsmith
