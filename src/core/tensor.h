#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "core/error.h"

namespace draftsmith {

constexpr int64_t ceil_div(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

// A view of a matrix in a device's memory. A vector is one row. A default-constructed Tensor means "not given".
struct Tensor {
  std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;       // elements from one row to the next
  float* scales = nullptr;  // multiplies each row of an FP8 tensor, and of one that has `col_scales`
  // A BF16 result of an FP8 matmul may keep both operands' scales, deferred to the operation that reads it.
  float* col_scales = nullptr;

  explicit operator bool() const { return data != nullptr; }
  int64_t size() const { return rows * cols; }
  int64_t bytes() const { return size() * size_of(dtype); }
  bool contiguous() const { return stride == cols || rows == 1; }
  bool is(DType type, int64_t row_count, int64_t col_count) const {
    return dtype == type && rows == row_count && cols == col_count;
  }
  bool is_like(const Tensor& other) const { return is(other.dtype, other.rows, other.cols); }
  bool is_like_or_fp8(const Tensor& other) const { return is_like(other) || is(DType::kFP8, other.rows, other.cols); }

  std::byte* at(int64_t row, int64_t col = 0) const { return data + (row * stride + col) * size_of(dtype); }
  template <typename T>
  T* row(int64_t index = 0) const {
    return reinterpret_cast<T*>(at(index));
  }

  Tensor row_range(int64_t first, int64_t count) const {
    DS_CHECK(first >= 0 && count >= 0 && first + count <= rows);
    return {at(first), dtype, count, cols, stride, scales != nullptr ? scales + first : nullptr, col_scales};
  }
  Tensor col_range(int64_t first, int64_t count) const {
    DS_CHECK(first >= 0 && count >= 0 && first + count <= cols);
    return {at(0, first), dtype, rows, count, stride, scales, col_scales != nullptr ? col_scales + first : nullptr};
  }
  bool has_deferred_scales() const { return col_scales != nullptr; }
  Tensor without_scales() const { return {data, dtype, rows, cols, stride}; }
  Tensor reshaped(int64_t row_count, int64_t col_count) const {
    DS_CHECK(scales == nullptr && contiguous() && row_count * col_count == size());
    return {data, dtype, row_count, col_count, col_count};
  }
};

}  // namespace draftsmith
