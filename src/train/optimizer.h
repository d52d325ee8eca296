#pragma once

#include "model/drafter/parameters.h"

namespace draftsmith {

struct OptimizerSettings {
  float weight_decay = 0;  // of the matrices alone
  float max_gradient_norm = 1;
};

// AdamW on the FP32 masters, with the gradients that it applies.
class Optimizer {
 public:
  Optimizer(const DrafterParameters& parameters, const OptimizerSettings& settings);

  const DrafterWeights& gradients() const { return gradients_; }
  // `step` counts from 1. Adds the gradient's squared norm, before clipping, to `squared_norm`, which must be zero.
  void apply(int64_t step, float learning_rate, const Tensor& squared_norm);

 private:
  const DrafterParameters& parameters_;
  OptimizerSettings settings_;
  Memory memory_;
  Tensor gradient_vector_;
  DrafterWeights gradients_;
  DrafterWeights means_;
  DrafterWeights variances_;
};

// Rises linearly over the first `warm_up` share of the steps, then falls along a cosine. `step` counts from 1.
float learning_rate_at(int64_t step, int64_t steps, double peak, double warm_up);

}  // namespace draftsmith
