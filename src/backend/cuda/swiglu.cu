#include "backend/cuda/device/row_output.cuh"
#include "ops/swiglu.h"

namespace draftsmith::cuda {
namespace {

struct SwiGluProducer {
  Rows<const bf16> gate;
  Rows<const bf16> up;

  __device__ void start(int64_t, int) {}
  __device__ Float8 at(int64_t row, int col) const {
    const Float8 gates = load8(gate[row] + col);
    const Float8 ups = load8(up[row] + col);
    return make_float8([&](int i) { return silu(gates[i]) * ups[i]; });
  }
};

struct ScalingSwiGluProducer {
  SwiGluProducer unscaled;
  const float* row_scales;
  const float* gate_scales;
  const float* up_scales;
  float row_scale = 0;

  __device__ void start(int64_t row, int) { row_scale = row_scales[row]; }
  __device__ Float8 at(int64_t row, int col) const {
    const Float8 gates = load8(unscaled.gate[row] + col);
    const Float8 ups = load8(unscaled.up[row] + col);
    const Float8 of_gates = load8(gate_scales + col);
    const Float8 of_ups = load8(up_scales + col);
    return make_float8(
        [&](int i) { return silu(gates[i] * row_scale * of_gates[i]) * (ups[i] * row_scale * of_ups[i]); });
  }
};

void swiglu(CudaDevice& gpu, const ops::SwiGlu& op) {
  const SwiGluProducer plain{op.gate_up, op.gate_up.col_range(op.out.cols, op.out.cols)};
  if (!op.row_scales) return write_rows(gpu, plain, op.out);
  const float* col_scales = op.col_scales.row<float>();
  write_rows(gpu, ScalingSwiGluProducer{plain, op.row_scales.row<float>(), col_scales, col_scales + op.out.cols},
             op.out);
}

__global__ void __launch_bounds__(128) backward_kernel(Rows<bf16> gate_up, Rows<bf16> d_out, int cols) {
  bf16* gate_row = gate_up[blockIdx.x];
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    const Float8 gate = load8(gate_row + col);
    const Float8 up = load8(gate_row + cols + col);
    const Float8 d = load8(d_out[blockIdx.x] + col);
    const Float8 opened = make_float8([&](int i) { return sigmoid(gate[i]); });
    store8(gate_row + col,
           make_float8([&](int i) { return d[i] * up[i] * opened[i] * (1 + gate[i] * (1 - opened[i])); }));
    store8(gate_row + cols + col, make_float8([&](int i) { return d[i] * gate[i] * opened[i]; }));
    store8(d_out[blockIdx.x] + col, make_float8([&](int i) { return gate[i] * opened[i] * up[i]; }));
  }
}

void swiglu_backward(CudaDevice& gpu, const ops::SwiGluBackward& op) {
  gpu.launch(backward_kernel, {static_cast<unsigned>(op.d_out.rows), 128}, op.gate_up, op.d_out, op.d_out.cols);
}

}  // namespace

void register_swiglu(Device& device) {
  device.register_op(swiglu);
  device.register_op(swiglu_backward);
}

}  // namespace draftsmith::cuda
