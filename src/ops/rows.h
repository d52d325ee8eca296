#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// out[i] = table[indices[i]], or zeros where the index is negative. Without indices, it copies the table.
struct GatherRows {
  static constexpr std::string_view kName = "gather_rows";
  Tensor table;
  Tensor indices;  // optional, I32 [1, rows]
  Tensor out;

  void check() const {
    DS_CHECK(table.dtype == out.dtype && table.cols == out.cols);
    DS_CHECK(indices ? indices.is(DType::kI32, 1, out.rows) : table.rows == out.rows);
  }
};

// table[indices[i]] = x[i], except where the index is negative.
struct ScatterRows {
  static constexpr std::string_view kName = "scatter_rows";
  Tensor x;
  Tensor indices;  // I32 [1, rows]
  Tensor table;

  void check() const { DS_CHECK(table.dtype == x.dtype && table.cols == x.cols && indices.is(DType::kI32, 1, x.rows)); }
};

// x ← factor · x. This also applies any deferred scales.
struct Scale {
  static constexpr std::string_view kName = "scale";
  Tensor x;
  float factor = 1;

  void check() const { DS_CHECK(x.dtype != DType::kFP8 && x.cols % 8 == 0); }
};

// x ← cap · tanh(x / cap), as in Gemma 2 (Gemma Team, 2024, arXiv:2408.00118).
struct SoftCap {
  static constexpr std::string_view kName = "soft_cap";
  Tensor x;  // The padding of its rows, up to a multiple of 8, may be overwritten.
  float cap = 0;

  void check() const { DS_CHECK(x.dtype != DType::kFP8 && x.stride % 8 == 0 && cap > 0); }
};

// Element i becomes mean + deviation · bell_draw(mix(key + i)), rounded to BF16 whatever the tensor's type.
struct Fill {
  static constexpr std::string_view kName = "fill";
  Tensor out;
  float mean = 0;
  float deviation = 0;
  uint64_t key = 0;

  void check() const { DS_CHECK(out.contiguous()); }
};

// x[r][c] += amplitude · uniform_draw(mix(keys[r] + c / 4), c % 4).
struct AddNoise {
  static constexpr std::string_view kName = "add_noise";
  Tensor x;
  Tensor keys;  // one 64-bit key per row, as I32 [rows, 2]
  float amplitude = 0;

  void check() const { DS_CHECK(keys.is(DType::kI32, x.rows, 2) && x.cols % 8 == 0); }
};

}  // namespace draftsmith::ops
