#pragma once

#include <cmath>
#include <span>

#include "data/batch_plan.h"
#include "features/feature_source.h"
#include "model/embedding_and_head.h"
#include "train/head_loss.h"
#include "train/optimizer.h"

namespace draftsmith {

// Runs training steps: the target's forward pass, the drafter's forward and backward passes, and the update.
class Trainer {
 public:
  struct Settings {
    OptimizerSettings optimizer;
    float noise = 0;                       // the half-width of the uniform noise on the features
    int64_t anchors_per_pass = INT32_MAX;  // a micro-batch with more goes through the drafter several times
    Objective objective;
  };
  struct StepResult {
    float loss = 0;
    float squared_norm = 0;  // the gradient's, before clipping
    float weight = 1;        // the total loss weight of all block positions

    // Returns the loss that is reported. D-PACE's weights grow as the drafter learns, which would hide the progress in
    // `loss` itself.
    float mean_loss() const { return loss / weight; }
    bool finite() const { return std::isfinite(loss) && std::isfinite(squared_norm); }
  };

  // `comm` connects the ranks that train this drafter.
  Trainer(FeatureSource& source, const EmbeddingAndHead& target, const DrafterParameters& drafter, Communicator& comm,
          const Settings& settings);

  // This call is collective. Each rank runs its own share of the micro-batches, and the result covers all of them.
  StepResult compute_gradients(std::span<const Batch> micro_batches);
  // Computes the gradients, and applies them if they are finite.
  StepResult step(std::span<const Batch> micro_batches, float learning_rate);
  Optimizer& optimizer() { return optimizer_; }

  // Runs a step that needs as much memory as any step within `bounds`. This is for dry runs only.
  void run_largest_step(const BatchBounds& bounds);

 private:
  void add_gradients(const Batch& batch, double total_weight, bool first, bool last, const Tensor& sums);

  Device& device_;
  FeatureSource& source_;
  EmbeddingAndHead target_;
  const DrafterParameters& drafter_;
  Communicator& comm_;
  Settings settings_;
  Optimizer optimizer_;
  std::unique_ptr<Fp8Head> fp8_head_;
};

}  // namespace draftsmith
