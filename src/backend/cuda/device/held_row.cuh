#pragma once

#include <algorithm>

#include "backend/cuda/device/row_output.cuh"

namespace draftsmith::cuda {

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
    for (const uint4& chunk : chunks) largest = larger_magnitudes(chunk, largest);
    const float factor = agree_on_scale(largest, scale_out);
    for_each([&](const uint4& chunk, int col) { store_fp8(to + col, unpack(chunk), factor); });
  }
};

}  // namespace draftsmith::cuda
