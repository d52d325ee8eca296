#pragma once

#include "backend/cuda/device/reduce.cuh"
#include "core/fp8.h"

// Writes the rows that a producer computes, as BF16 or as FP8 with one scale per row, so that quantising needs no pass
// of its own. Each thread block handles one row. A producer has these members:
//   void start(int64_t row, int cols)      called by the whole thread block
//   Float8 at(int64_t row, int col)        called by whole warps; `col` grows by 8 · blockDim.x from call to call
namespace draftsmith::cuda {

__device__ inline uint32_t to_fp8(float a, float b, float c, float d) {
  return __nv_cvt_float2_to_fp8x2({a, b}, __NV_SATFINITE, __NV_E4M3) |
         uint32_t{__nv_cvt_float2_to_fp8x2({c, d}, __NV_SATFINITE, __NV_E4M3)} << 16;
}

__device__ inline void store_fp8(uint8_t* to, const Float8& x, float factor) {
  *reinterpret_cast<uint2*>(to) = {to_fp8(x[0] * factor, x[1] * factor, x[2] * factor, x[3] * factor),
                                   to_fp8(x[4] * factor, x[5] * factor, x[6] * factor, x[7] * factor)};
}

__device__ inline float largest_magnitude(const Float8& x, float so_far) {
#pragma unroll
  for (int i = 0; i < 8; ++i) so_far = fmaxf(so_far, fabsf(x[i]));
  return so_far;
}

// Returns the larger magnitudes of two pairs of BF16 values, of which `so_far` is not negative.
__device__ inline uint32_t larger_magnitudes(uint32_t pair, uint32_t so_far) {
  const __nv_bfloat162 larger =
      __hmax2(__habs2(reinterpret_cast<const __nv_bfloat162&>(pair)), reinterpret_cast<const __nv_bfloat162&>(so_far));
  return reinterpret_cast<const uint32_t&>(larger);
}
__device__ inline uint32_t larger_magnitudes(const uint4& pairs, uint32_t so_far) {
  for (const uint32_t pair : {pairs.x, pairs.y, pairs.z, pairs.w}) so_far = larger_magnitudes(pair, so_far);
  return so_far;
}

// Stores the FP8 scale for the largest of all threads' pairs of magnitudes, and returns its reciprocal. Non-negative
// floats compare as their bits do, and a warp finds the largest integer in one instruction.
__device__ inline float agree_on_scale(uint32_t magnitudes, float* scale_out) {
  __shared__ uint32_t of_warp[32];
  const uint32_t bits = __reduce_max_sync(kWholeWarp, max(magnitudes << 16, magnitudes & 0xffff0000U));
  if (lane_index() == 0) of_warp[warp_index()] = bits;
  __syncthreads();
  const float scale = fp8_scale(
      __uint_as_float(__reduce_max_sync(kWholeWarp, lane_index() < blockDim.x / 32 ? of_warp[lane_index()] : 0)));
  if (threadIdx.x == 0) *scale_out = scale;
  return 1 / scale;
}

template <typename Producer, typename Consumer>
__device__ void produce_row(Producer& producer, int cols, Consumer consume) {
  producer.start(blockIdx.x, cols);
#pragma unroll 2
  for (int warp_col = warp_index() * 256; warp_col < cols; warp_col += blockDim.x * 8) {
    const int col = warp_col + lane_index() * 8;
    const Float8 values = producer.at(blockIdx.x, min(col, cols - 8));
    if (col < cols) consume(col, pack(values));
  }
}

template <typename Producer, int kMaxThreads>
__global__ void __launch_bounds__(kMaxThreads) bf16_rows_kernel(Producer producer, int cols, Rows<bf16> out) {
  await_earlier_kernels();
  produce_row(producer, cols,
              [&](int col, uint4 values) { *reinterpret_cast<uint4*>(out[blockIdx.x] + col) = values; });
}

template <typename Producer, int kMaxThreads>
__global__ void __launch_bounds__(kMaxThreads)
    fp8_rows_kernel(Producer producer, int cols, Rows<uint8_t> out, float* scales) {
  await_earlier_kernels();
  extern __shared__ uint4 kept_row[];
  uint32_t largest = 0;
  produce_row(producer, cols, [&](int col, uint4 values) {
    kept_row[col / 8] = values;
    largest = larger_magnitudes(values, largest);
  });
  const float factor = agree_on_scale(largest, scales + blockIdx.x);
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8)
    store_fp8(out[blockIdx.x] + col, unpack(kept_row[col / 8]), factor);
}

template <int kMaxThreads, typename Producer>
void write_rows_with(CudaDevice& gpu, const Producer& producer, const Tensor& out, int threads) {
  Launch shape{static_cast<unsigned>(out.rows), threads};
  if (out.dtype == DType::kFP8) {
    CudaDevice::require_at_most(49152, out.cols, "an FP8 layer's width");
    shape.shared_bytes = static_cast<int>(out.cols * sizeof(bf16));
    gpu.launch_early(fp8_rows_kernel<Producer, kMaxThreads>, shape, producer, out.cols, out, out.scales);
  } else {
    gpu.launch_early(bf16_rows_kernel<Producer, kMaxThreads>, shape, producer, out.cols, out);
  }
}

template <typename Producer>
void write_rows(CudaDevice& gpu, const Producer& producer, const Tensor& out) {
  // A decode step has few rows and is bound by latency, so as many threads as possible read each row at once.
  if (out.rows <= 4 * gpu.multiprocessors()) {
    const int64_t turns = ceil_div(out.cols / 8, out.rows <= gpu.multiprocessors() ? 1024 : 384);
    write_rows_with<1024>(gpu, producer, out, round_up(ceil_div(out.cols / 8, turns), 32));
  } else {
    write_rows_with<256>(gpu, producer, out, out.cols > 8192 ? 256 : 128);
  }
}

}  // namespace draftsmith::cuda
