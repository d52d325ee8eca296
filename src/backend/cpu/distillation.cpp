#include "ops/distillation.h"

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"

namespace draftsmith::cpu {
namespace {

DS_VECTORISED void mix_row(const ops::MixedLoss& op, int64_t row, float* q) {
  const ops::CrossEntropyBackward& student = op.student;
  const int64_t count = student.logits.cols;
  const int32_t position = op.teacher_rows.row<int32_t>()[row];
  const float q_shift = student.log_sum_exp.row<float>()[row];
  const float p_shift = op.teacher_log_sum_exp.row<float>()[position];
  float* p = q + count;
  load_row(student.logits, row, q);
  load_row(op.teacher_logits, position, p);
  float divergence = 0;
  float overlap = 0;
  float q_below_p = 0;
#pragma omp simd reduction(+ : divergence, overlap, q_below_p)
  for (int64_t i = 0; i < count; ++i) {
    const float log_ratio = (p[i] - p_shift) - (q[i] - q_shift);
    p[i] = fast_exp(p[i] - p_shift);
    q[i] = fast_exp(q[i] - q_shift);
    divergence += p[i] * log_ratio;
    overlap += q[i] < p[i] ? q[i] : p[i];
    q_below_p += q[i] < p[i] ? q[i] : 0;
  }
  if (op.overlaps) op.overlaps.row<float>()[row] = overlap;
  const ops::LossMix mix = op.mix;
  float& loss = op.losses.row<float>()[row];
  loss = mix.ce * loss + mix.kl * divergence + mix.tv * (1 - overlap);
  const float weight = student.weights.row<float>()[row];
  const int32_t label = student.labels.row<int32_t>()[row];
#pragma omp simd
  for (int32_t i = 0; i < static_cast<int32_t>(count); ++i)
    q[i] = weight * mix.gradient(q[i], p[i], i == label, q_below_p);
  store_row(q, student.out, row);
}

void mixed_loss(CpuDevice& cpu, const ops::MixedLoss& op) {
  cpu.for_each(op.losses.cols, 2 * op.teacher_logits.cols,
               [&](int64_t row, float* scratch) { mix_row(op, row, scratch); });
}

void pace_weights(CpuDevice& cpu, const ops::PaceWeights& op) {
  cpu.for_each(op.block_offsets.cols - 1, 0, [&](int64_t block, float*) {
    const int32_t* ends = op.block_offsets.row<int32_t>() + block;
    ops::PaceWeights::apply(op.losses.row<float>() + ends[0], ends[1] - ends[0], op.weights.row<float>() + ends[0]);
  });
}

}  // namespace

void register_distillation(Device& device) {
  device.register_op(mixed_loss);
  device.register_op(pace_weights);
}

}  // namespace draftsmith::cpu
