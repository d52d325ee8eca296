#pragma once

#include <span>

#include "data/batch_plan.h"
#include "model/feature_source.h"
#include "train/head_loss.h"
#include "train/optimizer.h"

namespace draftsmith {

// The training step: the target's pass, the drafter's forward and backward passes, and the update.
class Trainer {
 public:
  struct StepResult {
    float loss = 0;
    float gradient_norm = 0;
  };

  // `noise` is the half-width of the uniform noise on the features.
  Trainer(FeatureSource& target, const DrafterParameters& drafter, const OptimizerSettings& settings, float noise);

  // `step` counts from 1. The loss is the weighted mean over all the micro-batches.
  StepResult step(std::span<const Batch> micro_batches, int64_t step, float learning_rate);
  // The last step's, before clipping.
  const DrafterWeights& gradients() const { return optimizer_.gradients(); }

  // What a step needs whose micro-batch is within `bounds`.
  Device::Needs rehearse(const BatchBounds& bounds);

 private:
  void add_gradients(const Batch& batch, double total_weight, bool accumulate, const Tensor& loss);

  Device& device_;
  FeatureSource& target_;
  const DrafterParameters& drafter_;
  Optimizer optimizer_;
  float noise_;
  std::unique_ptr<Fp8Head> fp8_head_;
};

// A batch that needs at least the memory of any within `bounds`. Good for rehearsals only.
Batch largest_batch(const BatchBounds& bounds, int64_t block_size);

}  // namespace draftsmith
