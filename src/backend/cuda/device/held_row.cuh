#pragma once

#include <algorithm>

#include "backend/cuda/device/row_output.cuh"

namespace draftsmith::cuda {

// Returns the larger magnitudes of two pairs of BF16 values, of which `so_far` is not negative.
__device__ inline uint32_t larger_magnitudes(uint32_t pair, uint32_t so_far) {
  const __nv_bfloat162 larger =
      __hmax2(__habs2(reinterpret_cast<const __nv_bfloat162&>(pair)), reinterpret_cast<const __nv_bfloat162&>(so_far));
  return reinterpret_cast<const uint32_t&>(larger);
}

// A row of BF16 values in a thread block's registers, so that all its loads are in flight at once and none is repeated.
struct HeldRow {
  static constexpr int kChunks = 5;
  static constexpr int kMaxThreads = 1024;
  static constexpr int kMaxCols = kMaxThreads * kChunks * 8;

  int cols;
  uint4 chunks[kChunks];

  static int threads_for(int64_t cols) {
    return static_cast<int>(std::max<int64_t>(128, round_up(ceil_div(cols, kChunks * 8), 32)));
  }

  __device__ HeldRow(const bf16* from, int col_count) : cols(col_count), chunks{} {
    for_each([&](uint4& chunk, int col) { chunk = load_packed(from + col); });
  }

  // Calls body(eight packed values, the column of the first).
  template <typename Body>
  __device__ void for_each(Body body) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      if (const int col = (i * blockDim.x + threadIdx.x) * 8; col < cols) body(chunks[i], col);
    }
  }

  // The whole thread block must call this.
  __device__ void store_as_fp8(uint8_t* to, float* scale_out) {
    uint32_t largest = 0;
#pragma unroll
    for (const uint4& chunk : chunks) {
      for (const uint32_t pair : {chunk.x, chunk.y, chunk.z, chunk.w}) largest = larger_magnitudes(pair, largest);
    }
    const float scale = fp8_scale(largest_in_block(fmaxf(low_of(largest), high_of(largest))));
    if (threadIdx.x == 0) *scale_out = scale;
    const float factor = 1 / scale;
    for_each([&](const uint4& chunk, int col) { store_fp8(to + col, unpack(chunk), factor); });
  }

 private:
  // Non-negative floats compare as their bits do, and a warp finds the largest integer in one instruction.
  __device__ static float largest_in_block(float magnitude) {
    __shared__ uint32_t of_warp[32];
    const uint32_t bits = __reduce_max_sync(kWholeWarp, __float_as_uint(magnitude));
    if (lane_index() == 0) of_warp[warp_index()] = bits;
    __syncthreads();
    return __uint_as_float(__reduce_max_sync(kWholeWarp, lane_index() < blockDim.x / 32 ? of_warp[lane_index()] : 0));
  }
};

}  // namespace draftsmith::cuda
