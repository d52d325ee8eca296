#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// out = a · b + bias + addend, accumulated in FP32. The default form is a linear layer's: b is a weight [out, in].
struct Matmul {
  static constexpr std::string_view kName = "matmul";
  enum class Form : uint8_t {
    kForward,         // a [M, K], b [N, K]
    kInputGradient,   // a [M, K], b [K, N]
    kWeightGradient,  // a [K, M], b [K, N]
  };

  Form form = Form::kForward;
  Tensor a;
  Tensor b;
  Tensor bias;    // optional, [1, N]
  Tensor addend;  // optional, [M, N]; may be `out`
  // The result is [M, N], in F32 or the operands' type, or for FP8 operands in F32 or BF16. If it has deferred scales,
  // they must be the operands' own, and the matmul leaves them out.
  Tensor out;
  // Lets FP8 tensor cores keep fewer bits in the accumulator, which loses terms far below the largest.
  bool fast_accumulation = true;
  // These multiply a · b and the addend respectively. Both must be 1 with a bias, and the second with FP8 operands.
  float scale = 1;
  float addend_scale = 1;

  bool a_is_transposed() const { return form == Form::kWeightGradient; }
  bool b_is_transposed() const { return form == Form::kForward; }
  int64_t depth() const { return a_is_transposed() ? a.rows : a.cols; }
  double flops() const { return 2.0 * static_cast<double>(out.size()) * static_cast<double>(depth()); }
  int64_t activations() const { return a.size() + (form == Form::kWeightGradient ? b.size() : out.size()); }
  bool is_fp8() const { return a.dtype == DType::kFP8; }

  void check() const {
    DS_CHECK((a_is_transposed() ? a.cols : a.rows) == out.rows);
    DS_CHECK(b_is_transposed() ? b.is(a.dtype, out.cols, depth()) : b.is(a.dtype, depth(), out.cols));
    DS_CHECK(a.dtype != DType::kFP8 || form == Form::kForward);
    DS_CHECK(out.dtype == (a.dtype == DType::kFP8 ? DType::kBF16 : a.dtype) || out.dtype == DType::kF32);
    DS_CHECK(!bias || bias.is(out.dtype, 1, out.cols));
    DS_CHECK((!bias || (scale == 1 && addend_scale == 1)) && (a.dtype != DType::kFP8 || addend_scale == 1));
    DS_CHECK(!addend || addend.is_like(out));
    DS_CHECK(!out.has_deferred_scales() ||
             (out.scales == a.scales && out.col_scales == b.scales && !bias && !addend && scale == 1));
  }
};

// Computes the lower triangle of out = a · b + addend + diagonal · I, and mirrors it. This is for results that are
// symmetric but for rounding.
struct SymmetricMatmul {
  static constexpr std::string_view kName = "symmetric_matmul";
  Matmul matmul;  // F16 on a GPU, in the form kForward or kWeightGradient
  float diagonal = 0;

  double flops() const { return matmul.flops() / 2; }

  void check() const {
    matmul.check();
    DS_CHECK(matmul.out.rows == matmul.out.cols && matmul.out.rows % 8 == 0 && matmul.out.dtype == matmul.a.dtype);
    DS_CHECK(matmul.form != Matmul::Form::kInputGradient && !matmul.bias && matmul.addend.data != matmul.out.data);
  }
};

}  // namespace draftsmith::ops
