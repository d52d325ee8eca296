#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// Points to a quantised matrix whose values are codes of 4 or 8 bits, with a scale for each group of a row's columns.
struct CodedRows {
  // Integers have a zero point and a scale for each group. Floats have a byte for each group, which picks its scale.
  enum class Kind : uint8_t { kInt4, kInt8, kFloat4 };
  static constexpr int64_t kFloatScales = 256;

  Kind kind = Kind::kInt4;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t groups = 0;
  uint8_t* codes = nullptr;        // by row, filling each byte from its lowest bits
  int32_t* group_of = nullptr;     // by column
  uint8_t* group_bytes = nullptr;  // [rows, groups]
  float* scales = nullptr;         // [rows, groups] for integers, and [kFloatScales] for floats
  float* column_scales = nullptr;  // optional

  constexpr int64_t bits() const { return kind == Kind::kInt8 ? 8 : 4; }

  // The loader and both back ends call this, so a weight has the same value wherever it is decoded.
  constexpr float value(int64_t row, int64_t col) const {
    const int64_t index = row * cols + col;
    const unsigned code = kind == Kind::kInt8 ? codes[index]
                          : index % 2 == 0    ? codes[index / 2] % 16U
                                              : codes[index / 2] / 16U;
    const int64_t group = row * groups + group_of[col];
    const float scaled = kind == Kind::kFloat4
                             ? e2m1(code) * scales[group_bytes[group]]
                             : static_cast<float>(static_cast<int>(code) - group_bytes[group]) * scales[group];
    return column_scales != nullptr ? scaled * column_scales[col] : scaled;
  }

  // E2M1 is the 4-bit float of the microscaling formats (Rouhani et al., 2023, arXiv:2310.10537).
  static constexpr float e2m1(unsigned code) {
    const unsigned low = code % 8;
    const unsigned halves = low < 4 ? low : (2 + low % 2) << (low / 2 - 1);
    return static_cast<float>(halves) * (code < 8 ? 0.5F : -0.5F);
  }
};

struct Unpack {
  static constexpr std::string_view kName = "unpack";
  CodedRows matrix;
  Tensor out;  // in the activations' type

  void check() const { DS_CHECK(out.rows == matrix.rows && out.cols == matrix.cols && out.cols % 8 == 0); }
};

}  // namespace draftsmith::ops
