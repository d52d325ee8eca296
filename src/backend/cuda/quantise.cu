#include "backend/cuda/device/row_output.cuh"
#include "backend/cuda/quantise.h"
#include "ops/quantise.h"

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

constexpr int kStripRows = 256;

// Non-negative floats compare as their bits do, so an integer atomicMax works. The order of the atomics does not change
// a maximum.
__global__ void __launch_bounds__(256) column_maxima_kernel(Rows<const bf16> x, int rows, int cols, int* maxima) {
  __shared__ float of_warp[8][256];
  const int col = min(static_cast<int>(blockIdx.x) * 256 + lane_index() * 8, cols - 8);
  const int end = min(rows, (blockIdx.y + 1) * kStripRows);
  Float8 largest{};
#pragma unroll 8
  for (int row = blockIdx.y * kStripRows + warp_index(); row < end; row += 8) {
    const Float8 values = load8(x[row] + col);
    largest = make_float8([&](int i) { return fmaxf(largest[i], fabsf(values[i])); });
  }
  for (int i = 0; i < 8; ++i) of_warp[warp_index()][lane_index() * 8 + i] = largest[i];
  __syncthreads();
  float max_value = 0;
  for (int warp = 0; warp < 8; ++warp) max_value = fmaxf(max_value, of_warp[warp][threadIdx.x]);
  if (global_thread() < cols) atomicMax(maxima + global_thread(), __float_as_int(max_value));
}

// A thread block transposes 128 rows of 64 columns, and each thread handles 4 rows of 8 columns.
__global__ void __launch_bounds__(256)
    quantise_transposed_kernel(Rows<const bf16> x, int rows, int cols, const float* maxima, Rows<uint8_t> out,
                               int out_cols, float* scales) {
  __shared__ uint32_t turned[64][33];
  const int quad = threadIdx.x / 8;
  const int tile_col = threadIdx.x % 8 * 8;
  const int col = min(blockIdx.x * 64 + tile_col, cols - 8);
  Float8 values[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = blockIdx.y * 128 + quad * 4 + i;
    values[i] = row < rows ? load8(x[row] + col) : Float8{};
  }
  const Float8 largest = load8(maxima + col);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float scale = fp8_scale(largest[i]);
    const float factor = __frcp_rn(scale);
    turned[tile_col + i][quad] =
        to_fp8(values[0][i] * factor, values[1][i] * factor, values[2][i] * factor, values[3][i] * factor);
    if (blockIdx.y == 0 && quad == 0 && blockIdx.x * 64 + tile_col < cols) scales[col + i] = scale;
  }
  __syncthreads();
  const int out_col = blockIdx.y * 128 + lane_index() * 4;
  for (int i = warp_index(); i < 64; i += 8) {
    const int out_row = blockIdx.x * 64 + i;
    if (out_row < cols && out_col < out_cols)
      *reinterpret_cast<uint32_t*>(out[out_row] + out_col) = turned[i][lane_index()];
  }
}

void quantise(CudaDevice& gpu, const ops::Quantise& op) {
  const Tensor& x = op.x;
  if (!op.transposed) return quantise_rows(gpu, x, op.out);
  const Tensor maxima = gpu.arena().alloc(DType::kF32, 1, x.cols);
  gpu.clear(maxima);
  gpu.launch(column_maxima_kernel, {{blocks_for(x.cols), blocks_for(x.rows, kStripRows)}}, x, x.rows, x.cols,
             maxima.row<int>());
  gpu.launch(quantise_transposed_kernel, {{blocks_for(x.cols, 64), blocks_for(op.out.cols, 128)}}, x, x.rows, x.cols,
             maxima.row<float>(), op.out, op.out.cols, op.out.scales);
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

template <typename T>
__global__ void __launch_bounds__(128)
    scale_output_kernel(Rows<const T> unscaled, int cols, const float* row_scales, const float* col_scales,
                        const T* bias, Rows<const T> addend, Rows<T> out) {
  const int64_t row = blockIdx.x;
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
  } else {
    gpu.launch(quantise_rows_kernel, {static_cast<unsigned>(x.rows), x.cols > 65536 ? 1024 : 256}, x, x.cols, out,
               out.scales);
  }
}

void scale_output(CudaDevice& gpu, const Tensor& unscaled, const ops::Matmul& op) {
  (op.out.dtype == DType::kF32 ? launch_scale_output<float> : launch_scale_output<bf16>)(gpu, unscaled, op);
}

void register_quantise(Device& device) {
  device.register_op(quantise);
  device.register_op(convert);
}

}  // namespace draftsmith::cuda
