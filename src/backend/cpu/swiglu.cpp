#include "ops/swiglu.h"

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/glu.h"

namespace draftsmith::cpu {
namespace {

DS_VECTORISED void forward_row(const ops::SwiGlu& op, int64_t row, float* gate) {
  const int64_t cols = op.out.cols;
  float* up = gate + cols;
  load_row(op.gate_up, row, gate);
  apply_glu(op.glu, gate, up, cols);
  store_row(up, op.out, row);
}

void swiglu(CpuDevice& cpu, const ops::SwiGlu& op) {
  cpu.for_each(op.out.rows, op.gate_up.cols, [&](int64_t row, float* scratch) { forward_row(op, row, scratch); });
}

DS_VECTORISED void backward_row(const ops::SwiGluBackward& op, int64_t row, float* gate) {
  const int64_t cols = op.d_out.cols;
  float* up = gate + cols;
  float* d_out = up + cols;
  load_row(op.gate_up, row, gate);
  load_row(op.d_out, row, d_out);
  for (int64_t i = 0; i < cols; ++i) {
    const float x = gate[i];
    const float opened = sigmoid(x);
    const float d = d_out[i];
    d_out[i] = x * opened * up[i];
    gate[i] = d * up[i] * opened * (1 + x * (1 - opened));
    up[i] = d * x * opened;
  }
  store_row(gate, op.gate_up, row);
  store_row(d_out, op.d_out, row);
  if (op.in_fp8) store_row(gate, op.in_fp8, row);
}

void swiglu_backward(CpuDevice& cpu, const ops::SwiGluBackward& op) {
  cpu.for_each(op.d_out.rows, 3 * op.d_out.cols, [&](int64_t row, float* scratch) { backward_row(op, row, scratch); });
}

}  // namespace

void register_swiglu(Device& device) {
  device.register_op(swiglu);
  device.register_op(swiglu_backward);
}

}  // namespace draftsmith::cpu
