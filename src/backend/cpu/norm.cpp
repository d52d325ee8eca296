#include "ops/norm.h"

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"

namespace draftsmith::cpu {
namespace {

DS_VECTORISED void norm_row(const ops::RmsNorm& op, int64_t row, float* x) {
  load_row(op.x, row, x);
  normalise(x, op.weight.row<float>(), op.x.cols, op.epsilon);
  store_row(x, op.out, row);
}

void rms_norm(CpuDevice& cpu, const ops::RmsNorm& op) {
  cpu.for_each(op.x.rows, op.x.cols, [&](int64_t row, float* scratch) { norm_row(op, row, scratch); });
}

DS_VECTORISED void add_norm_row(const ops::AddRmsNorm& op, int64_t row, float* x) {
  float* sum = x + op.x.cols;
  load_row(op.x, row, x);
  load_row(op.out, row, sum);
  normalise(x, op.weight.row<float>(), op.x.cols, op.epsilon);
  const float factor = op.factor ? *op.factor.row<float>() : 1;
  for (int64_t i = 0; i < op.x.cols; ++i) sum[i] = (sum[i] + x[i]) * factor;
  store_row(sum, op.out, row);
}

void add_rms_norm(CpuDevice& cpu, const ops::AddRmsNorm& op) {
  cpu.for_each(op.x.rows, 2 * op.x.cols, [&](int64_t row, float* scratch) { add_norm_row(op, row, scratch); });
}

DS_VECTORISED void norm_row_backward(const ops::RmsNormBackward& op, int64_t row, float* scratch, float* d_weight) {
  const int64_t cols = op.x.cols;
  float* x = scratch;
  float* gradient = scratch + cols;
  load_row(op.x, row, x);
  load_row(op.d_out, row, gradient);
  normalise_backward(x, op.weight.row<float>(), cols, op.epsilon, gradient, d_weight);
  if (op.addend) {
    load_row(op.addend, row, scratch);
    for (int64_t i = 0; i < cols; ++i) gradient[i] += scratch[i];
  }
  store_row(gradient, op.d_x, row);
}

void rms_norm_backward(CpuDevice& cpu, const ops::RmsNormBackward& op) {
  cpu.sum_each(op.x.rows, 2 * op.x.cols, op.d_weight,
               [&](int64_t row, float* scratch, float* d_weight) { norm_row_backward(op, row, scratch, d_weight); });
}

DS_VECTORISED void gated_norm_row(const ops::GatedHeadNorm& op, int64_t row, float* scratch) {
  const int64_t cols = op.x.cols;
  float* x = scratch;
  float* gate = scratch + cols;
  load_row(op.x, row, x);
  load_row(op.gate, row, gate);
  for (int64_t col = 0; col < cols; col += op.weight.cols) {
    normalise(x + col, op.weight.row<float>(), op.weight.cols, op.epsilon);
  }
  for (int64_t i = 0; i < cols; ++i) x[i] *= silu(gate[i]);
  store_row(x, op.out, row);
}

void gated_head_norm(CpuDevice& cpu, const ops::GatedHeadNorm& op) {
  cpu.for_each(op.x.rows, 2 * op.x.cols, [&](int64_t row, float* scratch) { gated_norm_row(op, row, scratch); });
}

}  // namespace

void register_norm(Device& device) {
  device.register_op(rms_norm);
  device.register_op(add_rms_norm);
  device.register_op(rms_norm_backward);
  device.register_op(gated_head_norm);
}

}  // namespace draftsmith::cpu
