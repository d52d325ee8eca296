#include "backend/cuda/device/glu.cuh"
#include "backend/cuda/device/row_output.cuh"
#include "backend/cuda/device/scaled_rows.cuh"
#include "backend/cuda/quantise.h"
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

constexpr int kBackwardThreads = 384;
// The gradient's row waits for its FP8 scale in shared memory, if every card has that much.
constexpr int64_t kMaxKeptBytes = 96 * 1024;

template <bool kScaled>
__global__ void __launch_bounds__(kBackwardThreads, 3)
    backward_kernel(ScaledRows<kScaled> gate_up, ScaledRows<kScaled> d_out, int cols, Rows<bf16> d_gate_up,
                    Rows<bf16> activated, Rows<uint8_t> in_fp8, float* scales) {
  extern __shared__ uint4 kept_row[];
  uint32_t largest = 0;
  const auto write = [&](int col, const Float8& gradient) {
    const uint4 packed = pack(gradient);
    *reinterpret_cast<uint4*>(d_gate_up[blockIdx.x] + col) = packed;
    if (in_fp8) kept_row[col / 8] = packed;
    largest = larger_magnitudes(packed, largest);
  };
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    const Float8 gate = gate_up.load(blockIdx.x, col);
    const Float8 up = gate_up.load(blockIdx.x, cols + col);
    const Float8 d = d_out.load(blockIdx.x, col);
    const Float8 opened = make_float8([&](int i) { return sigmoid(gate[i]); });
    write(col, make_float8([&](int i) { return d[i] * up[i] * opened[i] * (1 + gate[i] * (1 - opened[i])); }));
    write(cols + col, make_float8([&](int i) { return d[i] * gate[i] * opened[i]; }));
    store8(activated[blockIdx.x] + col, make_float8([&](int i) { return gate[i] * opened[i] * up[i]; }));
  }
  if (!in_fp8) return;
  const float factor = agree_on_scale(largest, scales + blockIdx.x);
  for (int col = threadIdx.x * 8; col < 2 * cols; col += blockDim.x * 8)
    store_fp8(in_fp8[blockIdx.x] + col, unpack(kept_row[col / 8]), factor);
}

void swiglu_backward(CudaDevice& gpu, const ops::SwiGluBackward& op) {
  const Tensor d_gate_up = op.gate_up.without_scales();
  const int64_t row_bytes = d_gate_up.cols * sizeof(bf16);
  const bool keeps_row = op.in_fp8 && row_bytes <= kMaxKeptBytes;
  const auto launch = [&](auto kernel) {
    gpu.launch(kernel,
               {static_cast<unsigned>(op.d_out.rows), keeps_row && op.d_out.cols > 8192 ? kBackwardThreads : 128,
                keeps_row ? static_cast<int>(row_bytes) : 0},
               op.gate_up, op.d_out, op.d_out.cols, d_gate_up, op.d_out.without_scales(),
               keeps_row ? op.in_fp8 : Tensor{}, op.in_fp8.scales);
  };
  op.d_out.has_deferred_scales() ? launch(backward_kernel<true>) : launch(backward_kernel<false>);
  if (op.in_fp8 && !keeps_row) quantise_rows(gpu, d_gate_up, op.in_fp8);
}

}  // namespace

void register_swiglu(Device& device) {
  device.register_op(swiglu);
  device.register_op(swiglu_backward);
}

}  // namespace draftsmith::cuda
