#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// out[r] = scale · [cos(positions[r] · frequencies) | sin(the same)].
struct RopeTable {
  static constexpr std::string_view kName = "rope_table";
  Tensor positions;    // I32 [1, rows]
  Tensor frequencies;  // F32 [1, rotated width / 2]
  float scale = 1;
  Tensor out;  // F32 [rows, rotated width]
  // Ministral 3's queries are also multiplied by 1 + growth · ln(1 + ⌊position / period⌋).
  float growth = 0;
  int32_t period = 1;

  void check() const {
    DS_CHECK(positions.dtype == DType::kI32 && frequencies.dtype == DType::kF32);
    DS_CHECK(out.is(DType::kF32, positions.cols, 2 * frequencies.cols));
  }
};

// Applies to each head rms(x) ⊙ weight and then RoPE (Su et al., 2021, arXiv:2104.09864). RoPE rotates the first
// table.cols dimensions, and pairs dimension j with j + table.cols / 2.
struct HeadNormRope {
  static constexpr std::string_view kName = "head_norm_rope";
  Tensor x;  // may have deferred scales
  int64_t head_dim = 0;
  Tensor weight;  // optional: without it there is no norm
  float epsilon = 0;
  Tensor table;
  Tensor out;  // may be x

  void check() const {
    DS_CHECK(x.cols % head_dim == 0 && out.is_like(x) && (!weight || weight.is(DType::kF32, 1, head_dim)));
    DS_CHECK(table.rows == x.rows && table.cols <= head_dim && table.cols % 8 == 0);
  }
};

// x ← rms(x), for each head. This also applies any deferred scales.
struct HeadNorm {
  static constexpr std::string_view kName = "head_norm";
  Tensor x;
  int64_t head_dim = 0;
  float epsilon = 0;

  void check() const { DS_CHECK(x.cols % head_dim == 0 && head_dim % 16 == 0); }
};

struct HeadNormRopeBackward {
  static constexpr std::string_view kName = "head_norm_rope_backward";
  Tensor x;
  Tensor weight;
  float epsilon = 0;
  Tensor table;
  Tensor gradient;  // the output's gradient on entry, and x's on return
  Tensor d_weight;  // accumulated into

  void check() const {
    HeadNormRope{.x = x, .head_dim = weight.cols, .weight = weight, .table = table, .out = gradient}.check();
    DS_CHECK(d_weight.is_like(weight));
  }
};

}  // namespace draftsmith::ops
