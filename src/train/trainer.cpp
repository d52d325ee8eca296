#include "train/trainer.h"

#include <algorithm>
#include <cmath>

#include "model/drafter/pass.h"
#include "ops/rows.h"

namespace draftsmith {

Trainer::Trainer(FeatureSource& target, const DrafterParameters& drafter, const OptimizerSettings& settings,
                 float noise)
    : device_(drafter.device()), target_(target), drafter_(drafter), optimizer_(drafter, settings), noise_(noise) {
  if (drafter.trains_in_fp8()) fp8_head_ = std::make_unique<Fp8Head>(device_, target.head());
}

void Trainer::add_gradients(const Batch& batch, double total_weight, bool accumulate, const Tensor& loss) {
  const Stack::Scope scope(device_.stack());
  DrafterPass pass(drafter_, batch, batch.anchors, drafter_.trains_in_fp8());
  std::vector<float> weights = pass.blocks().label_weights;
  for (float& weight : weights) weight = static_cast<float>(weight / total_weight);
  HeadLoss head_loss{.head = target_.head(),
                     .labels = device_.push(pass.blocks().labels, DType::kI32),
                     .weights = device_.push(weights, DType::kF32),
                     .total = loss,
                     .predictions = device_.stack().take(DType::kI32, 1, std::ssize(weights)),
                     .fp8_head = fp8_head_.get()};
  const Tensor noise_keys = device_.push(batch.noise_keys, DType::kI32, batch.rows());

  const Tensor features =
      device_.stack().take(target_.embedding().dtype, batch.rows(), drafter_.config().feature_width());
  target_.compute_features(batch, features);
  if (noise_ > 0) device_.run(ops::AddNoise{.x = features, .keys = noise_keys, .amplitude = noise_});
  head_loss.states = head_loss.d_states = pass.forward(features, target_.embedding());
  head_loss.run(device_);
  pass.backward(head_loss.d_states, optimizer_.gradients(), accumulate);
}

Trainer::StepResult Trainer::step(std::span<const Batch> micro_batches, int64_t step, float learning_rate) {
  const Stack::Scope scope(device_.stack());
  double total_weight = 0;
  for (const Batch& batch : micro_batches) total_weight += total_label_weight(batch, drafter_.config().block_size);
  const Tensor results = device_.stack().take(DType::kF32, 1, 2);
  device_.run(ops::Fill{.out = results});
  device_.run(ops::Fill{.out = optimizer_.gradients().norms});
  for (const Batch& batch : micro_batches) {
    add_gradients(batch, total_weight, &batch != micro_batches.data(), results.col_range(0, 1));
  }
  optimizer_.apply(step, learning_rate, results.col_range(1, 1));
  const std::vector<float> values = device_.fetch<float>(results);
  return {.loss = values[0], .gradient_norm = std::sqrt(values[1])};
}

Device::Needs Trainer::rehearse(const BatchBounds& bounds) {
  const Batch batch = largest_batch(bounds, drafter_.config().block_size);
  return device_.rehearse([&] { step({&batch, 1}, 1, 0); });
}

Batch largest_batch(const BatchBounds& bounds, int64_t block_size) {
  const int64_t rows = std::max(bounds.rows, block_size);
  Batch batch;
  batch.add({.tokens = std::vector<int32_t>(rows), .supervised = std::vector<uint8_t>(rows, 1)},
            std::vector<int32_t>(bounds.anchors));
  batch.document_offsets.resize(bounds.documents + 1, static_cast<int32_t>(rows));
  return batch;
}

}  // namespace draftsmith
