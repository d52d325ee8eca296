#include "train/evaluation.h"

#include <algorithm>
#include <numeric>

#include "data/anchors.h"
#include "model/drafter/pass.h"
#include "ops/rows.h"
#include "train/head_loss.h"

namespace draftsmith {

Acceptance walk_answers(const Batch& batch, std::span<const int32_t> correct_runs) {
  Acceptance acceptance;
  for (int32_t row = 0; row < batch.rows();) {
    const int32_t committed = batch.supervised[row] != 0 ? batch.answer_rows_after(row, correct_runs[row] + 1) : 0;
    acceptance.committed_tokens += committed;
    acceptance.verify_passes += committed > 0 ? 1 : 0;
    row += std::max(committed, 1);
  }
  return acceptance;
}

Evaluator::Evaluator(FeatureSource& target, const DrafterParameters& drafter, std::span<const Sample> samples,
                     const BatchBounds& training)
    : target_(target), drafter_(drafter), bounds_(training) {
  SampleIndices all(samples.size());
  std::iota(all.begin(), all.end(), 0);
  for (const SampleIndices& group : pack_tightly(samples, std::move(all), training.rows)) {
    Batch& batch = batches_.emplace_back();
    for (const int64_t index : group) batch.add(samples[index], anchor_candidates(samples[index]));
    bounds_.include({.rows = batch.rows(), .documents = std::ssize(group)});
  }
}

void Evaluator::draft(const Batch& batch, std::span<const int32_t> anchors, const Tensor& features, const Tensor& loss,
                      std::span<int32_t> correct_runs) {
  Device& device = drafter_.device();
  const Stack::Scope scope(device.stack());
  DrafterPass pass(drafter_, batch, anchors);
  const Blocks& blocks = pass.blocks();
  const HeadLoss head_loss{.states = pass.forward(features, target_.embedding()),
                           .head = target_.head(),
                           .labels = device.push(blocks.labels, DType::kI32),
                           .weights = device.push(blocks.label_weights, DType::kF32),
                           .total = loss,
                           .predictions = device.stack().take(DType::kI32, 1, std::ssize(blocks.labels))};
  head_loss.run(device);
  const std::vector<int32_t> predictions = device.fetch<int32_t>(head_loss.predictions);
  const int64_t block_size = drafter_.config().block_size;
  for (size_t label = 0; label < predictions.size(); ++label) {
    int32_t& run = correct_runs[anchors[blocks.labelled_slots[label] / block_size]];
    if (run + 1 == blocks.labelled_slots[label] % block_size && predictions[label] == blocks.labels[label]) ++run;
  }
}

Evaluator::Result Evaluator::evaluate() {
  Device& device = drafter_.device();
  double loss = 0;
  double weight = 0;
  Acceptance total;
  for (const Batch& batch : batches_) {
    const Stack::Scope scope(device.stack());
    const Tensor batch_loss = device.stack().take(DType::kF32, 1, 1);
    device.run(ops::Fill{.out = batch_loss});
    const Tensor features =
        device.stack().take(target_.embedding().dtype, batch.rows(), drafter_.config().feature_width());
    target_.compute_features(batch, features);
    std::vector<int32_t> correct_runs(batch.rows());
    for (std::span<const int32_t> left = batch.anchors; !left.empty();) {
      const size_t count = std::min<size_t>(left.size(), bounds_.anchors);
      draft(batch, left.first(count), features, batch_loss, correct_runs);
      left = left.subspan(count);
    }
    loss += device.fetch<float>(batch_loss)[0];
    weight += total_label_weight(batch, drafter_.config().block_size);
    const Acceptance acceptance = walk_answers(batch, correct_runs);
    total.committed_tokens += acceptance.committed_tokens;
    total.verify_passes += acceptance.verify_passes;
  }
  return {.loss = loss / weight,
          .acceptance_length = static_cast<double>(total.committed_tokens) / static_cast<double>(total.verify_passes)};
}

}  // namespace draftsmith
