#pragma once

#include "backend/cuda/device/vector.cuh"

namespace draftsmith::cuda {

// A kernel's BF16 input, which is multiplied by its deferred scales as it is read. A kernel is compiled with and
// without them, so that a device that never defers pays nothing.
template <bool kScaled>
struct ScaledRows {
  Rows<const bf16> values;
  const float* row_scales;
  const float* col_scales;

  ScaledRows(const Tensor& tensor)
      : values(tensor.without_scales()), row_scales(tensor.scales), col_scales(tensor.col_scales) {
    DS_CHECK(tensor.has_deferred_scales() == kScaled);
  }

  __device__ float row_scale(int64_t row) const { return kScaled ? __ldg(row_scales + row) : 1; }
  __device__ float col_scale(int col) const { return kScaled ? __ldg(col_scales + col) : 1; }
  __device__ Float8 load(int64_t row, int col) const { return scaled(load_packed(values[row] + col), row, col); }
  __device__ Float8 scaled(uint4 packed, int64_t row, int col) const {
    const Float8 unscaled = unpack(packed);
    if (!kScaled) return unscaled;
    const Float8 of_cols = load8(col_scales + col);
    const float of_row = row_scale(row);
    return make_float8([&](int i) { return unscaled[i] * of_row * of_cols[i]; });
  }
};

}  // namespace draftsmith::cuda
