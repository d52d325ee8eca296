#include "backend/cuda/device/held_row.cuh"
#include "backend/cuda/quantise.h"
#include "ops/quantise.h"
#include "ops/unpack.h"

namespace draftsmith::cuda {
namespace {

// The kernel reads its row twice, because a row of logits is too long to keep on chip.
__global__ void __launch_bounds__(1024)
    quantise_rows_kernel(Rows<const bf16> x, int cols, Rows<uint8_t> out, float* scales) {
  const bf16* row = x[blockIdx.x];
  float largest = 0;
#pragma unroll 4
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8)
    largest = largest_magnitude(load8(row + col), largest);
  const float scale = fp8_scale(reduce_block(largest, Max()));
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
  const float factor = 1 / scale;
#pragma unroll 4
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8)
    store_fp8(out[blockIdx.x] + col, load8(row + col), factor);
}

__global__ void __launch_bounds__(HeldRow::kMaxThreads)
    quantise_held_rows_kernel(Rows<const bf16> x, int cols, Rows<uint8_t> out, float* scales) {
  await_earlier_kernels();
  HeldRow(x[blockIdx.x], cols).store_as_fp8(out[blockIdx.x], scales + blockIdx.x);
}

constexpr int kShortRow = 1024;

// A warp keeps a whole row in its registers.
__global__ void __launch_bounds__(256)
    quantise_short_rows_kernel(Rows<const bf16> x, int64_t rows, int cols, Rows<uint8_t> out, float* scales) {
  const int64_t row = global_thread() / 32;
  if (row >= rows) return;
  uint4 values[kShortRow / 256];
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kShortRow / 256; ++i) {
    const int col = i * 256 + lane_index() * 8;
    values[i] = col < cols ? load_packed(x[row] + col) : uint4{};
  }
#pragma unroll
  for (const uint4& packed : values) largest = largest_magnitude(unpack(packed), largest);
  const float scale = fp8_scale(reduce_lanes(largest, 32, Max()));
  if (lane_index() == 0) scales[row] = scale;
  const float factor = 1 / scale;
#pragma unroll
  for (int i = 0; i < kShortRow / 256; ++i) {
    const int col = i * 256 + lane_index() * 8;
    if (col < cols) store_fp8(out[row] + col, unpack(values[i]), factor);
  }
}

void quantise(CudaDevice& gpu, const ops::Quantise& op) {
  (op.transposed ? quantise_columns : quantise_rows)(gpu, op.x, op.out);
}

__global__ void __launch_bounds__(128)
    widen_kernel(Rows<const uint8_t> x, int cols, const float* scales, Rows<bf16> out) {
  const float scale = scales[blockIdx.x];
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    const uint2 bytes = *reinterpret_cast<const uint2*>(x[blockIdx.x] + col);
    const auto* values = reinterpret_cast<const __nv_fp8_e4m3*>(&bytes);
    store8(out[blockIdx.x] + col, make_float8([&](int i) { return scale * static_cast<float>(values[i]); }));
  }
}

void convert(CudaDevice& gpu, const ops::Convert& op) {
  gpu.launch(widen_kernel, {static_cast<unsigned>(op.x.rows), 128}, op.x, op.x.cols, op.x.scales, op.out);
}

template <ops::CodedRows::Kind kKind>
__global__ void __launch_bounds__(128) unpack_kernel(ops::CodedRows matrix, Rows<bf16> out) {
  // A constant kind removes the branches from every value.
  matrix.kind = kKind;
  for (int col = threadIdx.x * 8; col < matrix.cols; col += blockDim.x * 8)
    store8(out[blockIdx.x] + col, make_float8([&](int i) { return matrix.value(blockIdx.x, col + i); }));
}

void unpack_rows(CudaDevice& gpu, const ops::Unpack& op) {
  using enum ops::CodedRows::Kind;
  const auto kernel = op.matrix.kind == kInt4   ? unpack_kernel<kInt4>
                      : op.matrix.kind == kInt8 ? unpack_kernel<kInt8>
                                                : unpack_kernel<kFloat4>;
  gpu.launch(kernel, {static_cast<unsigned>(op.out.rows), 128}, op.matrix, op.out);
}

template <typename T>
__global__ void __launch_bounds__(128)
    scale_output_kernel(Rows<const T> unscaled, int cols, const float* row_scales, const float* col_scales,
                        const T* bias, Rows<const T> addend, Rows<T> out) {
  // The matmul's last rows are still in the L2 cache, so they go first.
  const int64_t row = gridDim.x - 1 - blockIdx.x;
  const float row_scale = row_scales[row];
#pragma unroll 4
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    const Float8 value = load8(unscaled[row] + col);
    const Float8 scale = load8(col_scales + col);
    const Float8 shift = bias != nullptr ? load8(bias + col) : Float8{};
    const Float8 added = addend ? load8(addend[row] + col) : Float8{};
    store8(out[row] + col, make_float8([&](int i) { return value[i] * row_scale * scale[i] + shift[i] + added[i]; }));
  }
}

template <typename T>
void launch_scale_output(CudaDevice& gpu, const Tensor& unscaled, const ops::Matmul& op) {
  gpu.launch(scale_output_kernel<T>, {static_cast<unsigned>(unscaled.rows), 128}, unscaled, unscaled.cols, op.a.scales,
             op.b.scales, op.bias.row<T>(), op.addend, op.out);
}

}  // namespace

void quantise_rows(CudaDevice& gpu, const Tensor& x, const Tensor& out) {
  if (x.cols <= kShortRow) {
    gpu.launch(quantise_short_rows_kernel, {blocks_for(x.rows, 8)}, x, x.rows, x.cols, out, out.scales);
  } else if (x.cols <= HeldRow::kMaxCols) {
    gpu.launch_early(quantise_held_rows_kernel, {static_cast<unsigned>(x.rows), HeldRow::threads_for(x.cols)}, x,
                     x.cols, out, out.scales);
  } else {
    gpu.launch(quantise_rows_kernel, {static_cast<unsigned>(x.rows), 1024}, x, x.cols, out, out.scales);
  }
}

void scale_output(CudaDevice& gpu, const Tensor& unscaled, const ops::Matmul& op) {
  (op.out.dtype == DType::kF32 ? launch_scale_output<float> : launch_scale_output<bf16>)(gpu, unscaled, op);
}

void register_quantise(Device& device) {
  device.register_op(quantise);
  device.register_op(convert);
  device.register_op(unpack_rows);
}

}  // namespace draftsmith::cuda
