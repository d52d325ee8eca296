#include "train/validation.h"

#include <algorithm>

#include "model/drafter/training_pass.h"
#include "ops/rows.h"
#include "train/draft_loss.h"

namespace draftsmith {

Acceptance walk_answers(const Batch& batch, std::span<const int32_t> correct_runs) {
  Acceptance acceptance;
  for (int32_t row = 0; row < batch.rows();) {
    const int32_t committed = batch.loss_mask[row] != 0 ? batch.answer_rows_after(row, correct_runs[row] + 1) : 0;
    acceptance.committed_tokens += committed;
    acceptance.verify_passes += committed > 0 ? 1 : 0;
    if (committed > 0) {
      const auto document = std::ranges::upper_bound(batch.document_offsets, row) - batch.document_offsets.begin() - 1;
      Acceptance::Counts& of_source = acceptance.by_source[batch.sources[document]];
      of_source.committed_tokens += committed;
      ++of_source.verify_passes;
      const int32_t accepted = std::min(committed, correct_runs[row]);
      if (std::ssize(acceptance.accepted_by_position) < accepted) acceptance.accepted_by_position.resize(accepted);
      for (int32_t position = 0; position < accepted; ++position) ++acceptance.accepted_by_position[position];
    }
    row += std::max(committed, 1);
  }
  return acceptance;
}

void Validator::draft(const Batch& batch, std::span<const int32_t> anchors, const Tensor& features, const Tensor& loss,
                      std::span<int32_t> correct_runs) {
  Device& device = drafter_.device();
  const Arena::Scope scope(device.arena());
  DrafterPass pass(drafter_, batch, anchors);
  const Blocks& blocks = pass.blocks();
  const Tensor states = pass.forward(features.col_range(0, drafter_.config().feature_width()), target_);
  const std::vector<int32_t> predictions = DraftLoss{drafter_, blocks, states, target_.head, loss}.measure();
  for (size_t block = 0; block < anchors.size(); ++block) {
    const int32_t first = blocks.label_offsets[block];
    int32_t& run = correct_runs[anchors[block]];
    while (first + run < blocks.label_offsets[block + 1] && predictions[first + run] == blocks.labels[first + run])
      ++run;
  }
}

Validator::Result Validator::evaluate(std::span<const Batch> batches) {
  Device& device = drafter_.device();
  enum : uint8_t { kLoss, kWeight, kTokens, kPasses, kPositions };
  // Each source has its tokens and passes after the positions.
  const size_t first_source = kPositions + drafter_.config().draft_tokens();
  std::vector<float> sums(first_source + 2 * std::max<size_t>(source_names_.size(), 1));
  std::vector<const Batch*> own = pointers_to(batches);
  std::erase_if(own, [&](const Batch* batch) { return !comm_.owns_shard(batch->data_shard); });
  source_.expect(own);
  for (const Batch& batch : batches) {
    if (!comm_.owns_shard(batch.data_shard)) continue;
    const Arena::Scope scope(device.arena());
    const Tensor batch_loss = device.arena().alloc(DType::kF32, 1, 1);
    device.run(ops::Fill{.out = batch_loss});
    const Tensor features = device.arena().alloc(target_.dtype(), batch.rows(), source_.feature_width());
    source_.compute_features(batch, features);
    std::vector<int32_t> correct_runs(batch.rows());
    for (std::span<const int32_t> left = batch.anchors; !left.empty();) {
      const size_t count = std::min<size_t>(left.size(), anchors_per_pass_);
      draft(batch, left.first(count), features, batch_loss, correct_runs);
      left = left.subspan(count);
    }
    sums[kLoss] += device.download<float>(batch_loss)[0];
    sums[kWeight] += static_cast<float>(total_label_weight(batch, drafter_.config().tokens_per_pass()));
    const Acceptance acceptance = walk_answers(batch, correct_runs);
    sums[kTokens] += static_cast<float>(acceptance.committed_tokens);
    sums[kPasses] += static_cast<float>(acceptance.verify_passes);
    for (size_t position = kPositions; const int64_t passes : acceptance.accepted_by_position)
      sums[position++] += static_cast<float>(passes);
    for (const auto& [source, counts] : acceptance.by_source) {
      sums.at(first_source + 2 * static_cast<size_t>(source)) += static_cast<float>(counts.committed_tokens);
      sums.at(first_source + 2 * static_cast<size_t>(source) + 1) += static_cast<float>(counts.verify_passes);
    }
  }
  sums = comm_.all_reduce_sum(sums);
  const double passes = sums[kPasses];
  Result result{.loss = double{sums[kLoss]} / sums[kWeight], .acceptance_length = sums[kTokens] / passes};
  for (const float accepted : std::span(sums).first(first_source).subspan(kPositions))
    result.acceptance_by_position.push_back(accepted / passes);
  for (size_t at = first_source; const std::string& name : source_names_) {
    if (sums[at + 1] > 0) result.acceptance_by_source[name] = double{sums[at]} / sums[at + 1];
    at += 2;
  }
  return result;
}

}  // namespace draftsmith
