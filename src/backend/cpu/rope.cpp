#include "ops/rope.h"

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"

namespace draftsmith::cpu {
namespace {

void rope_table(CpuDevice& cpu, const ops::RopeTable& op) {
  const int64_t half = op.frequencies.cols;
  cpu.for_each(op.out.rows, 0, [&](int64_t row, float*) {
    const int32_t position = op.positions.row<int32_t>()[row];
    const int32_t periods = position / op.period;
    const float factor = op.scale * (1 + op.growth * std::log1p(static_cast<float>(periods)));
    for (int64_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(position) * op.frequencies.row<float>()[i];
      op.out.row<float>(row)[i] = factor * std::cos(angle);
      op.out.row<float>(row)[half + i] = factor * std::sin(angle);
    }
  });
}

// A direction of −1 applies the transpose.
void rotate(float* head, const Tensor& table, int64_t row, float direction) {
  const int64_t half = table.cols / 2;
  const float* cos = table.row<float>(row);
  const float* sin = cos + half;
  for (int64_t i = 0; i < half; ++i) {
    const float first = head[i];
    const float second = head[half + i];
    head[i] = first * cos[i] - direction * second * sin[i];
    head[half + i] = second * cos[i] + direction * first * sin[i];
  }
}

DS_VECTORISED void forward_row(const ops::HeadNormRope& op, int64_t row, float* x) {
  load_row(op.x, row, x);
  for (int64_t col = 0; col < op.x.cols; col += op.head_dim) {
    if (op.weight) normalise(x + col, op.weight.row<float>(), op.head_dim, op.epsilon);
    rotate(x + col, op.table, row, 1);
  }
  store_row(x, op.out, row);
}

void head_norm_rope(CpuDevice& cpu, const ops::HeadNormRope& op) {
  cpu.for_each(op.x.rows, op.x.cols, [&](int64_t row, float* scratch) { forward_row(op, row, scratch); });
}

DS_VECTORISED void normalise_heads(const ops::HeadNorm& op, int64_t row, float* x) {
  load_row(op.x, row, x);
  for (int64_t col = 0; col < op.x.cols; col += op.head_dim)
    scale(x + col, op.head_dim, inverse_rms(x + col, op.head_dim, op.epsilon));
  store_row(x, op.x.without_scales(), row);
}

void head_norm(CpuDevice& cpu, const ops::HeadNorm& op) {
  cpu.for_each(op.x.rows, op.x.cols, [&](int64_t row, float* scratch) { normalise_heads(op, row, scratch); });
}

DS_VECTORISED void backward_row(const ops::HeadNormRopeBackward& op, int64_t row, float* scratch, float* d_weight) {
  float* x = scratch;
  float* gradient = scratch + op.x.cols;
  load_row(op.x, row, x);
  load_row(op.gradient, row, gradient);
  for (int64_t col = 0; col < op.x.cols; col += op.weight.cols) {
    rotate(gradient + col, op.table, row, -1);
    normalise_backward(x + col, op.weight.row<float>(), op.weight.cols, op.epsilon, gradient + col, d_weight);
  }
  store_row(gradient, op.gradient, row);
}

void head_norm_rope_backward(CpuDevice& cpu, const ops::HeadNormRopeBackward& op) {
  cpu.sum_each(op.x.rows, 2 * op.x.cols, op.d_weight,
               [&](int64_t row, float* scratch, float* d_weight) { backward_row(op, row, scratch, d_weight); });
}

}  // namespace

void register_rope(Device& device) {
  device.register_op(rope_table);
  device.register_op(head_norm);
  device.register_op(head_norm_rope);
  device.register_op(head_norm_rope_backward);
}

}  // namespace draftsmith::cpu
