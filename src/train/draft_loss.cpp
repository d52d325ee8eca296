#include "train/draft_loss.h"

#include "ops/optimizer.h"

namespace draftsmith {
namespace {

std::unique_ptr<HeadPass> start_head_pass(const DraftLoss& loss, const HeadWeights* gradients = nullptr,
                                          bool accumulate = false) {
  const DrafterParameters& drafter = loss.drafter;
  return drafter.config().architecture->start_pass(
      {drafter.device(), drafter.working().head, loss.blocks, loss.states, loss.head, gradients, accumulate});
}

HeadLoss plain_head_loss(const DraftLoss& loss, const std::vector<float>& weights, HeadPass& architecture) {
  Device& device = loss.drafter.device();
  return {.states = loss.states,
          .head = loss.head,
          .labels = device.upload_async(loss.blocks.labels, DType::kI32),
          .weights = device.upload_async(weights, DType::kF32),
          .total = loss.total,
          .predictions = device.arena().alloc(DType::kI32, 1, loss.states.rows),
          .architecture = &architecture};
}

}  // namespace

std::vector<int32_t> DraftLoss::measure() const {
  Device& device = drafter.device();
  const std::unique_ptr<HeadPass> architecture = start_head_pass(*this);
  const HeadLoss head_loss = plain_head_loss(*this, blocks.label_weights, *architecture);
  head_loss.run(device);
  architecture->predict(head_loss.predictions);
  return device.download<int32_t>(head_loss.predictions);
}

Tensor DraftLoss::differentiate(const Training& training) const {
  Device& device = drafter.device();
  const std::unique_ptr<HeadPass> architecture = start_head_pass(*this, &training.gradients.head, training.accumulate);
  std::vector<float> weights = blocks.label_weights;
  for (float& weight : weights)
    weight = static_cast<float>((training.objective.dpace ? 1 : weight) / training.total_weight);
  HeadLoss head_loss = plain_head_loss(*this, weights, *architecture);
  head_loss.d_states = architecture->reads_states() ? device.arena().alloc_like(states) : states;
  head_loss.fp8_head = training.fp8_head;
  head_loss.objective = training.objective;
  head_loss.block_offsets = blocks.label_offsets;
  head_loss.teacher_states = training.teacher_states;
  head_loss.logit_cap = training.teacher_logit_cap;
  head_loss.teacher_rows = blocks.previous_rows;
  if (training.objective.mix.needs_teacher()) head_loss.overlaps = device.arena().alloc_like(head_loss.weights);
  head_loss.run(device);
  if (training.objective.dpace) {
    const Tensor ones = device.upload_async(std::vector<float>(weights.size(), 1), DType::kF32);
    device.run(ops::AddDot{.a = head_loss.weights, .b = ones, .total = training.dpace_weight_sum});
  }
  architecture->add_loss({head_loss.labels, head_loss.predictions, head_loss.overlaps, head_loss.weights,
                          training.total_weight, total, head_loss.d_states});
  return head_loss.d_states;
}

double total_weight_of(const Batch& batch, int64_t block_size, const Objective& objective) {
  if (!objective.dpace) return total_label_weight(batch, block_size);
  double positions = 0;
  for (const int32_t anchor : batch.anchors)
    positions += batch.answer_rows_after(anchor, static_cast<int32_t>(block_size) - 1);
  return positions;
}

}  // namespace draftsmith
