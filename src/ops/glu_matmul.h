#pragma once

#include <string_view>

#include "ops/swiglu.h"

namespace draftsmith::ops {

// out = glu(x · gateᵀ, x · upᵀ). This fuses a Matmul with its SwiGlu, and rounds as they do. A back end need not have
// it: callers ask Device::fuses_glu(), and otherwise run those two operations.
struct GluMatmul {
  static constexpr std::string_view kName = "glu_matmul";
  Tensor x;        // [M, K], in BF16 or FP8
  Tensor gate_up;  // [2 N, K]: the gate's weight above up's
  Tensor out;      // [M, N], in BF16
  Glu glu = Glu::kSwiGlu;

  double flops() const { return 2.0 * static_cast<double>(x.rows) * static_cast<double>(gate_up.size()); }

  void check() const {
    DS_CHECK(out.dtype == DType::kBF16 && (x.dtype == out.dtype || x.dtype == DType::kFP8) && x.rows == out.rows);
    DS_CHECK(gate_up.is(x.dtype, 2 * out.cols, x.cols) && out.cols % 8 == 0 && glu != Glu::kClampedSwiGlu);
  }
};

}  // namespace draftsmith::ops
