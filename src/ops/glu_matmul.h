#pragma once

#include <string_view>

#include "ops/swiglu.h"

namespace draftsmith::ops {

// out = glu(x · gateᵀ, x · upᵀ), all in BF16. This fuses a Matmul with its SwiGlu, and rounds as they do. A back end
// need not have it: callers ask Device::fuses_glu(), and otherwise run those two operations.
struct GluMatmul {
  static constexpr std::string_view kName = "glu_matmul";
  Tensor x;        // [M, K]
  Tensor gate_up;  // [2 N, K]: the gate's weight above up's
  Tensor out;      // [M, N]
  Glu glu = Glu::kSwiGlu;

  double flops() const { return 2.0 * static_cast<double>(x.rows) * static_cast<double>(gate_up.size()); }

  void check() const {
    DS_CHECK(out.dtype == DType::kBF16 && x.is(out.dtype, out.rows, gate_up.cols));
    DS_CHECK(gate_up.is(out.dtype, 2 * out.cols, x.cols) && out.cols % 8 == 0 && glu != Glu::kClampedSwiGlu);
  }
};

}  // namespace draftsmith::ops
