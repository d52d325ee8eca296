#include "train/evaluation.h"

#include <algorithm>

#include "model/drafter/pass.h"
#include "ops/rows.h"
#include "train/draft_loss.h"

namespace draftsmith {

Acceptance walk_answers(const Batch& batch, std::span<const int32_t> correct_runs) {
  Acceptance acceptance;
  for (int32_t row = 0; row < batch.rows();) {
    const int32_t committed = batch.supervised[row] != 0 ? batch.answer_rows_after(row, correct_runs[row] + 1) : 0;
    acceptance.committed_tokens += committed;
    acceptance.verify_passes += committed > 0 ? 1 : 0;
    if (committed > 0) {
      const int32_t accepted = std::min(committed, correct_runs[row]);
      if (std::ssize(acceptance.accepted_by_slot) < accepted) acceptance.accepted_by_slot.resize(accepted);
      for (int32_t slot = 0; slot < accepted; ++slot) ++acceptance.accepted_by_slot[slot];
    }
    row += std::max(committed, 1);
  }
  return acceptance;
}

void Evaluator::draft(const Batch& batch, std::span<const int32_t> anchors, const Tensor& features, const Tensor& loss,
                      std::span<int32_t> correct_runs) {
  Device& device = drafter_.device();
  const Stack::Scope scope(device.stack());
  DrafterPass pass(drafter_, batch, anchors);
  const Blocks& blocks = pass.blocks();
  const Tensor states = pass.forward(features.col_range(0, drafter_.config().feature_width()), target_.embedding());
  const std::vector<int32_t> predictions = DraftLoss{drafter_, blocks, states, target_.head(), loss}.measure();
  const int64_t block_size = drafter_.config().block_size;
  for (size_t label = 0; label < predictions.size(); ++label) {
    int32_t& run = correct_runs[anchors[blocks.labelled_slots[label] / block_size]];
    if (run + 1 == blocks.labelled_slots[label] % block_size && predictions[label] == blocks.labels[label]) ++run;
  }
}

Evaluator::Result Evaluator::evaluate(std::span<const Batch> batches) {
  Device& device = drafter_.device();
  enum : uint8_t { kLoss, kWeight, kTokens, kPasses, kSlots };
  std::vector<float> sums(kSlots + drafter_.config().block_size - 1);
  for (const Batch& batch : batches) {
    if (!group_.takes(batch.lane)) continue;
    const Stack::Scope scope(device.stack());
    const Tensor batch_loss = device.stack().take(DType::kF32, 1, 1);
    device.run(ops::Fill{.out = batch_loss});
    const Tensor features = device.stack().take(target_.embedding().dtype, batch.rows(), target_.feature_width());
    target_.compute_features(batch, features);
    std::vector<int32_t> correct_runs(batch.rows());
    for (std::span<const int32_t> left = batch.anchors; !left.empty();) {
      const size_t count = std::min<size_t>(left.size(), anchors_a_pass_);
      draft(batch, left.first(count), features, batch_loss, correct_runs);
      left = left.subspan(count);
    }
    sums[kLoss] += device.fetch<float>(batch_loss)[0];
    sums[kWeight] += static_cast<float>(total_label_weight(batch, drafter_.config().block_size));
    const Acceptance acceptance = walk_answers(batch, correct_runs);
    sums[kTokens] += static_cast<float>(acceptance.committed_tokens);
    sums[kPasses] += static_cast<float>(acceptance.verify_passes);
    for (size_t slot = kSlots; const int64_t passes : acceptance.accepted_by_slot)
      sums[slot++] += static_cast<float>(passes);
  }
  sums = group_.sum(sums);
  const double passes = sums[kPasses];
  Result result{.loss = double{sums[kLoss]} / sums[kWeight], .acceptance_length = sums[kTokens] / passes};
  for (const float accepted : std::span(sums).subspan(kSlots)) result.acceptance_by_slot.push_back(accepted / passes);
  return result;
}

}  // namespace draftsmith
