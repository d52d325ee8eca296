#pragma once

#include <string_view>

#include "ops/device.h"
#include "ops/matmul.h"

// An operation that writes FP8 rounds to BF16 first, then divides each row by fp8_scale() of its largest magnitude.
namespace draftsmith::ops {

// Tensor cores need the row length of an FP8 operand to be a multiple of this.
constexpr int64_t kFp8Multiple = 16;

struct Quantise {
  static constexpr std::string_view kName = "quantise";
  Tensor x;
  bool transposed = false;
  Tensor out;  // x or xᵀ, the latter padded with zeros to kFp8Multiple

  void check() const {
    DS_CHECK(x.dtype == DType::kBF16 && x.cols % 8 == 0);
    DS_CHECK(transposed ? out.is(DType::kFP8, x.cols, round_up(x.rows, kFp8Multiple))
                        : out.is(DType::kFP8, x.rows, x.cols));
  }
};

// Converts between any two types on the CPU, and from FP8 to BF16 on a GPU. FP8 values are multiplied by their scales.
struct Convert {
  static constexpr std::string_view kName = "convert";
  Tensor x;
  Tensor out;

  void check() const { DS_CHECK(out.dtype != DType::kFP8 && x.is(x.dtype, out.rows, out.cols) && x.cols % 8 == 0); }
};

inline Tensor scales_of(const Tensor& fp8) {
  return {reinterpret_cast<std::byte*>(fp8.scales), DType::kF32, 1, fp8.rows, fp8.rows};
}

// Quantises x, or its transpose, into the arena. A tensor that is FP8 already is returned as it is. `scales` may name
// where the scales go.
Tensor quantised(Device& device, const Tensor& x, bool transposed = false, float* scales = nullptr);

// Runs a matmul of any form in FP8. Both operands are quantised along K, the dimension that is summed over. An operand
// may come from quantised(), to be shared with other matmuls.
void run_matmul_in_fp8(Device& device, Matmul op);

// Where an FP8 matmul's scales would take a pass of their own, returns its output with room in the arena to defer them.
// Elsewhere returns `out` as it is. Only the operations that say so can read deferred scales.
Tensor with_deferred_scales(Device& device, Tensor out);
// Applies any deferred scales of x in place, and returns x without them.
Tensor with_scales_applied(Device& device, const Tensor& x);

}  // namespace draftsmith::ops
