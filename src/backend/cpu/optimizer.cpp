#include "ops/optimizer.h"

#include <algorithm>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"

namespace draftsmith::cpu {
namespace {

constexpr int64_t kPiece = 16384;

DS_VECTORISED float dot_piece(const ops::AddDot& op, int64_t first) {
  return dot(op.a.row<float>() + first, op.b.row<float>() + first, std::min(kPiece, op.a.cols - first));
}

void add_dot(CpuDevice& cpu, const ops::AddDot& op) {
  cpu.sum_each(ceil_div(op.a.cols, kPiece), 0, op.total,
               [&](int64_t piece, float*, float* sum) { *sum += dot_piece(op, piece * kPiece); });
}

DS_VECTORISED void update_piece(const ops::AdamW& op, int64_t first) {
  const int64_t count = std::min(kPiece, op.master.cols - first);
  const ops::AdamWRule rule = op.rule;
  const float clip = rule.clip_factor(*op.squared_norm.row<float>());
  const float* gradient = op.gradient.row<float>() + first;
  float* master = op.master.row<float>() + first;
  float* mean = op.mean.row<float>() + first;
  float* variance = op.variance.row<float>() + first;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) rule.apply(clip * gradient[i], master[i], mean[i], variance[i]);
  if (op.rounded) store(master, count, op.rounded, 0, first);
}

void adamw(CpuDevice& cpu, const ops::AdamW& op) {
  cpu.for_each(ceil_div(op.master.cols, kPiece), 0, [&](int64_t piece, float*) { update_piece(op, piece * kPiece); });
}

}  // namespace

void offer_optimizer(Device& device) {
  device.offer(add_dot);
  device.offer(adamw);
}

}  // namespace draftsmith::cpu
