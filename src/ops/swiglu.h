#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// SwiGLU (Shazeer, 2020, arXiv:2002.05202): out = silu(gate) ⊙ up.
struct SwiGlu {
  static constexpr std::string_view kName = "swiglu";
  Tensor gate_up;  // [rows, gate | up]
  Tensor out;      // may be FP8
  // These two are optional. With them, gate_up comes from an FP8 matmul that left out its operands' scales.
  Tensor row_scales;  // F32 [1, rows]
  Tensor col_scales;  // F32 [1, gate | up]

  void check() const {
    DS_CHECK(gate_up.cols == 2 * out.cols && out.is_like_or_fp8(gate_up.col_range(0, out.cols)));
    DS_CHECK(!row_scales || (row_scales.is(DType::kF32, 1, out.rows) && col_scales.is(DType::kF32, 1, gate_up.cols)));
  }
};

struct SwiGluBackward {
  static constexpr std::string_view kName = "swiglu_backward";
  Tensor gate_up;  // overwritten with its own gradient
  Tensor d_out;    // overwritten with the forward output, so that output need not be kept

  void check() const { SwiGlu{.gate_up = gate_up, .out = d_out}.check(); }
};

}  // namespace draftsmith::ops
