#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// out = SwiGlu(x · weightsᵀ) in one kernel, with fast accumulation. A device has it only where that is faster.
struct SwiGluMatmul {
  static constexpr std::string_view kName = "swiglu_matmul";
  // With fewer rows the matmul is bound by reading the weights, and there are too few tiles to fill a GPU.
  static constexpr int64_t kLeastRows = 2048;
  Tensor x;        // FP8
  Tensor weights;  // FP8 [gate | up, K]
  Tensor out;      // BF16

  double flops() const { return 2.0 * static_cast<double>(x.rows) * static_cast<double>(weights.size()); }
  int64_t activations() const { return x.size() + out.size(); }
  static bool is_fp8() { return true; }

  void check() const {
    DS_CHECK(x.dtype == DType::kFP8 && weights.is(DType::kFP8, 2 * out.cols, x.cols));
    DS_CHECK(out.is(DType::kBF16, x.rows, out.cols) && out.cols % 8 == 0);
  }
};

}  // namespace draftsmith::ops
