#pragma once

#include <string_view>

#include "core/tensor.h"

// rms(x) = x / sqrt(mean(x²) + epsilon). Norm weights and their gradients are F32 in every precision.
namespace draftsmith::ops {

// RMSNorm (Zhang and Sennrich, 2019, arXiv:1910.07467): out = rms(x) ⊙ weight, for each row.
struct RmsNorm {
  static constexpr std::string_view kName = "rms_norm";
  Tensor x;
  Tensor weight;
  float epsilon = 0;
  Tensor out;  // may be FP8

  void check() const { DS_CHECK(weight.is(DType::kF32, 1, x.cols) && out.is_like_or_fp8(x)); }
};

// out = (out + rms(x) ⊙ weight) · factor, for a sublayer whose output is normalised before it is added.
struct AddRmsNorm {
  static constexpr std::string_view kName = "add_rms_norm";
  Tensor x;
  Tensor weight;
  float epsilon = 0;
  Tensor factor;  // optional, F32 [1, 1]
  Tensor out;

  void check() const {
    DS_CHECK(weight.is(DType::kF32, 1, x.cols) && out.is_like(x) && (!factor || factor.is(DType::kF32, 1, 1)));
  }
};

struct RmsNormBackward {
  static constexpr std::string_view kName = "rms_norm_backward";
  Tensor x;
  Tensor weight;
  float epsilon = 0;
  Tensor d_out;
  Tensor addend;    // optional: the gradient from the residual connection; may be d_x
  Tensor d_x;       // may be d_out
  Tensor d_weight;  // accumulated into

  void check() const {
    DS_CHECK(weight.is(DType::kF32, 1, x.cols) && d_weight.is_like(weight));
    DS_CHECK(d_out.is_like(x) && d_x.is_like(x) && (!addend || addend.is_like(x)));
  }
};

// out = rms(x) ⊙ weight ⊙ silu(gate), for each head. The weight's length gives the head's width.
struct GatedHeadNorm {
  static constexpr std::string_view kName = "gated_head_norm";
  Tensor x;
  Tensor gate;  // may have deferred scales
  Tensor weight;
  float epsilon = 0;
  Tensor out;  // may be FP8

  void check() const {
    DS_CHECK(out.is_like_or_fp8(x) && gate.is_like(x) && weight.dtype == DType::kF32 && x.cols % weight.cols == 0);
  }
};

}  // namespace draftsmith::ops
