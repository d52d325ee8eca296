#pragma once

#include <vector>

#include "data/batch_plan.h"
#include "model/drafter/config.h"
#include "train/objective.h"

namespace draftsmith {

// The defaults are the reference workload: see docs/performance.md.
struct Workload {
  int64_t tokens = 8192;
  int64_t document_length = 4096;
  double anchor_rate = 1.0 / 16;
  int64_t warm_up_steps = 3;
  int64_t steps = 10;
  std::string arch;
  Method method;  // the paper's, unless given
  bool profile = false;
  // Of decoding.
  int64_t context = 1024;
  int64_t batch = 128;

  // Random tokens, all supervised.
  std::vector<Sample> documents(int64_t vocabulary, uint64_t seed) const;
  // One micro-batch a step, and a step to spare for the profile.
  BatchPlan::Settings batching(uint64_t seed) const;
};

// Four sliding layers and a full one.
DrafterConfig benchmark_drafter(const TargetConfig& target, const std::string& arch = "");

double median(std::vector<double> values);

}  // namespace draftsmith
