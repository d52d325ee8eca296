#include "backend/cuda/device/glu.cuh"
#include "backend/cuda/device/row_output.cuh"
#include "backend/cuda/device/scaled_rows.cuh"
#include "ops/swiglu.h"

namespace draftsmith::cuda {
namespace {

template <ops::Glu kGlu, bool kScaled>
struct GluProducer {
  ScaledRows<kScaled> gate;
  ScaledRows<kScaled> up;

  __device__ void start(int64_t, int) {}
  __device__ Float8 at(int64_t row, int col) const {
    const Float8 gates = gate.load(row, col);
    const Float8 ups = up.load(row, col);
    return make_float8([&](int i) { return glu<kGlu>(gates[i], ups[i]); });
  }
};

template <ops::Glu kGlu>
void write_glu(CudaDevice& gpu, const ops::SwiGlu& op) {
  const Tensor up = op.gate_up.col_range(op.out.cols, op.out.cols);
  if (up.has_deferred_scales()) return write_rows(gpu, GluProducer<kGlu, true>{op.gate_up, up}, op.out);
  write_rows(gpu, GluProducer<kGlu, false>{op.gate_up, up}, op.out);
}

void swiglu(CudaDevice& gpu, const ops::SwiGlu& op) {
  (op.glu == ops::Glu::kGeGlu ? write_glu<ops::Glu::kGeGlu> : write_glu<ops::Glu::kSwiGlu>)(gpu, op);
}

template <bool kScaled>
__global__ void __launch_bounds__(128) backward_kernel(ScaledRows<kScaled> gate_up, ScaledRows<kScaled> d_out, int cols,
                                                       Rows<bf16> d_gate_up, Rows<bf16> activated) {
  bf16* gate_row = d_gate_up[blockIdx.x];
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    const Float8 gate = gate_up.load(blockIdx.x, col);
    const Float8 up = gate_up.load(blockIdx.x, cols + col);
    const Float8 d = d_out.load(blockIdx.x, col);
    const Float8 opened = make_float8([&](int i) { return sigmoid(gate[i]); });
    store8(gate_row + col,
           make_float8([&](int i) { return d[i] * up[i] * opened[i] * (1 + gate[i] * (1 - opened[i])); }));
    store8(gate_row + cols + col, make_float8([&](int i) { return d[i] * gate[i] * opened[i]; }));
    store8(activated[blockIdx.x] + col, make_float8([&](int i) { return gate[i] * opened[i] * up[i]; }));
  }
}

void swiglu_backward(CudaDevice& gpu, const ops::SwiGluBackward& op) {
  const auto launch = [&](auto kernel) {
    gpu.launch(kernel, {static_cast<unsigned>(op.d_out.rows), 128}, op.gate_up, op.d_out, op.d_out.cols,
               op.gate_up.without_scales(), op.d_out.without_scales());
  };
  op.d_out.has_deferred_scales() ? launch(backward_kernel<true>) : launch(backward_kernel<false>);
}

}  // namespace

void register_swiglu(Device& device) {
  device.register_op(swiglu);
  device.register_op(swiglu_backward);
}

}  // namespace draftsmith::cuda
