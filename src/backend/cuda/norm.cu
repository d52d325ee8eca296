#include <algorithm>

#include "backend/cuda/device/held_row.cuh"
#include "backend/cuda/device/scaled_rows.cuh"
#include "ops/norm.h"

namespace draftsmith::cuda {
namespace {

struct NormProducer {
  Rows<const bf16> x;
  const float* weight;
  float epsilon;
  float factor = 0;

  __device__ void start(int64_t row, int cols) {
    float squares = 0;
#pragma unroll 5
    for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
      const Float8 values = load8(x[row] + col);
      squares += dot(values, values);
    }
    factor = rsqrtf(reduce_block(squares, Sum()) / cols + epsilon);
  }
  __device__ Float8 at(int64_t row, int col) const {
    const Float8 values = load8(x[row] + col);
    const Float8 weights = load8(weight + col);
    return make_float8([&](int i) { return values[i] * factor * weights[i]; });
  }
};

constexpr int kMaxNormThreads = 256;

__global__ void __launch_bounds__(kMaxNormThreads, 5) fp8_norm_kernel(Rows<const bf16> x, int cols, const float* weight,
                                                                      float epsilon, Rows<uint8_t> out, float* scales) {
  await_earlier_kernels();
  HeldRow row(x[blockIdx.x], cols);
  float squares = 0;
  row.for_each([&](const uint4& chunk, int) { squares += dot(unpack(chunk), unpack(chunk)); });
  const float factor = rsqrtf(__fdividef(reduce_block(squares, Sum()), cols) + epsilon);
  row.for_each([&](uint4& chunk, int col) {
    const Float8 values = unpack(chunk);
    const Float8 weights = load8(weight + col);
    chunk = pack(make_float8([&](int i) { return values[i] * factor * weights[i]; }));
  });
  row.store_as_fp8(out[blockIdx.x], scales + blockIdx.x);
}

void rms_norm(CudaDevice& gpu, const ops::RmsNorm& op) {
  if (const int threads = HeldRow::threads_for(op.x.cols); op.out.dtype == DType::kFP8 && threads <= kMaxNormThreads) {
    return gpu.launch_early(fp8_norm_kernel, {static_cast<unsigned>(op.x.rows), threads}, op.x, op.x.cols,
                            op.weight.row<float>(), op.epsilon, op.out, op.out.scales);
  }
  write_rows(gpu, NormProducer{op.x, op.weight.row<float>(), op.epsilon}, op.out);
}

struct AddNormProducer {
  NormProducer norm;
  Rows<const bf16> addend;
  const float* factor;

  __device__ void start(int64_t row, int cols) { norm.start(row, cols); }
  __device__ Float8 at(int64_t row, int col) const {
    const Float8 added = load8(addend[row] + col);
    const Float8 values = norm.at(row, col);
    const float multiplier = factor != nullptr ? *factor : 1;
    return make_float8([&](int i) { return (added[i] + values[i]) * multiplier; });
  }
};

void add_rms_norm(CudaDevice& gpu, const ops::AddRmsNorm& op) {
  write_rows(gpu, AddNormProducer{{op.x, op.weight.row<float>(), op.epsilon}, op.out, op.factor.row<float>()}, op.out);
}

template <bool kScaled>
struct GatedNormProducer {
  Rows<const bf16> x;
  ScaledRows<kScaled> gate;
  const float* weight;
  int head_dim;  // a power of two, so a thread uses the same weights in every head
  float epsilon;
  float per_value = 1.0F / head_dim;
  Float8 weights{};
  // The warp shuffles keep the compiler from overlapping a thread's loads, so at() prefetches for its next call.
  uint4 next_x{};
  uint4 next_gate{};
  int cols = 0;

  __device__ void fetch(int64_t row, int col) {
    if (col >= cols) return;
    next_x = load_packed(x[row] + col);
    next_gate = load_packed(gate.values[row] + col);
  }
  __device__ void start(int64_t row, int row_cols) {
    cols = row_cols;
    fetch(row, threadIdx.x * 8);
    weights = load8(weight + (threadIdx.x * 8 & (head_dim - 1)));
  }
  __device__ Float8 at(int64_t row, int col) {
    const uint4 packed_x = next_x;
    const uint4 packed_gate = next_gate;
    fetch(row, col + blockDim.x * 8);
    const Float8 values = unpack(packed_x);
    const Float8 gates = gate.scaled(packed_gate, row, col);
    // A constant for the usual width removes the branches from the sum.
    const float squares = head_dim == 128 ? reduce_lanes(dot(values, values), 16, Sum())
                                          : reduce_lanes(dot(values, values), head_dim / 8, Sum());
    const float factor = rsqrtf(squares * per_value + epsilon);
    return make_float8([&](int i) { return values[i] * factor * weights[i] * silu(gates[i]); });
  }
};

void gated_head_norm(CudaDevice& gpu, const ops::GatedHeadNorm& op) {
  const auto head_dim = static_cast<int>(op.weight.cols);
  if (lanes_for_head(head_dim) * 8 != head_dim) {
    throw UserError("CUDA",
                    "linear_value_head_dim is " + std::to_string(head_dim) + ", and the kernels need a power of two",
                    "pass --device cpu, or use another model");
  }
  const float* weight = op.weight.row<float>();
  if (op.gate.has_deferred_scales())
    return write_rows(gpu, GatedNormProducer<true>{op.x, op.gate, weight, head_dim, op.epsilon}, op.out);
  write_rows(gpu, GatedNormProducer<false>{op.x, op.gate, weight, head_dim, op.epsilon}, op.out);
}

constexpr int kBackwardVectors = 4;
constexpr int kMaxBackwardThreads = 512;

struct NormBackward {
  Rows<const bf16> x;
  Rows<const bf16> d_out;
  Rows<const bf16> addend;
  Rows<bf16> d_x;
  const float* weight;
  Rows<float> partial_d_weight;
  int rows;
  int cols;
  float epsilon;
};

// A thread block handles many rows, and accumulates its share of the weight's gradient in registers.
__global__ void __launch_bounds__(kMaxBackwardThreads) norm_backward_kernel(NormBackward p) {
  const auto for_each_vector = [&](auto body) {
#pragma unroll
    for (int v = 0; v < kBackwardVectors; ++v) {
      const int col = (v * blockDim.x + threadIdx.x) * 8;
      if (col < p.cols) body(v, col);
    }
  };
  Float8 d_weight[kBackwardVectors] = {};
  for (int row = blockIdx.x; row < p.rows; row += gridDim.x) {
    uint4 packed_x[kBackwardVectors];
    uint4 packed_d_out[kBackwardVectors];
    uint4 packed_addend[kBackwardVectors];
    for_each_vector([&](int v, int col) {
      packed_x[v] = load_packed(p.x[row] + col);
      packed_d_out[v] = load_packed(p.d_out[row] + col);
      packed_addend[v] = p.addend ? load_packed(p.addend[row] + col) : uint4{};
    });
    float squares = 0;
    float along_x = 0;
    for_each_vector([&](int v, int col) {
      const Float8 x = unpack(packed_x[v]);
      const Float8 d_out = unpack(packed_d_out[v]);
      squares += dot(x, x);
      along_x += dot(make_float8([&](int i) { return x[i] * d_out[i]; }), load8(p.weight + col));
    });
    const float factor = rsqrtf(reduce_block(squares, Sum()) / p.cols + p.epsilon);
    along_x = reduce_block(along_x, Sum()) * factor * factor / p.cols;
    for_each_vector([&](int v, int col) {
      const Float8 x = unpack(packed_x[v]);
      const Float8 d_out = unpack(packed_d_out[v]);
      const Float8 weight = load8(p.weight + col);
      const Float8 added = unpack(packed_addend[v]);
      d_weight[v] = make_float8([&](int i) { return d_weight[v][i] + d_out[i] * x[i] * factor; });
      store8(p.d_x[row] + col,
             make_float8([&](int i) { return factor * (d_out[i] * weight[i] - along_x * x[i]) + added[i]; }));
    });
  }
  for_each_vector([&](int v, int col) { store8(p.partial_d_weight[blockIdx.x] + col, d_weight[v]); });
}

void rms_norm_backward(CudaDevice& gpu, const ops::RmsNormBackward& op) {
  CudaDevice::require_at_most(kMaxBackwardThreads * kBackwardVectors * 8, op.x.cols, "the hidden size");
  const auto threads = static_cast<int>(round_up(ceil_div(op.x.cols, kBackwardVectors * 8), 32));
  const int64_t blocks = std::min<int64_t>(op.x.rows, gpu.multiprocessors() * (kMaxBackwardThreads / threads));
  const Tensor partial = gpu.arena().alloc(DType::kF32, blocks, op.x.cols);
  gpu.launch(norm_backward_kernel, {static_cast<unsigned>(blocks), threads},
             {op.x, op.d_out, op.addend, op.d_x, op.weight.row<float>(), partial, static_cast<int>(op.x.rows),
              static_cast<int>(op.x.cols), op.epsilon});
  add_column_sums(gpu, partial, op.d_weight);
}

}  // namespace

void register_norm(Device& device) {
  device.register_op(rms_norm);
  device.register_op(add_rms_norm);
  device.register_op(rms_norm_backward);
  device.register_op(gated_head_norm);
}

}  // namespace draftsmith::cuda
