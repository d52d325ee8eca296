#pragma once

#include <string_view>

#include "ops/swiglu.h"

namespace draftsmith::ops {

// Chooses each token's k experts, as in the sparsely gated mixture of experts (Shazeer et al., 2017, arXiv:1701.06538).
// They are the k largest logits, best first, with ties going to the lowest id. They are valid and distinct even where a
// logit is NaN.
struct RouteTokens {
  static constexpr std::string_view kName = "route_tokens";
  Tensor logits;  // F32 [tokens, experts]
  // The weights are a softmax over the chosen experts if this is set, and otherwise over all of them.
  bool renormalise = true;
  Tensor experts;  // I32 [tokens, k]
  Tensor weights;  // F32 [tokens, k]
  // Both are optional, and F32 [1, experts]. The first is added to the logits, and the second multiplies the weights.
  Tensor bias;
  Tensor expert_scales;

  void check() const {
    DS_CHECK(logits.dtype == DType::kF32 && experts.cols <= logits.cols);
    for (const Tensor& by_expert : {bias, expert_scales})
      DS_CHECK(!by_expert || by_expert.is(DType::kF32, 1, logits.cols));
    DS_CHECK(experts.is(DType::kI32, logits.rows, experts.cols) && experts.contiguous());
    DS_CHECK(weights.is(DType::kF32, logits.rows, experts.cols) && weights.contiguous());
  }
};

// out[t] += scale · (Σ_j weights[t][j] · MLP(experts[t][j], x[t]) + sigmoid(shared_gate[t]) · shared[t]), where each
// expert is a gated MLP. No token is dropped (Gale et al., 2022, arXiv:2211.15841), and the sum runs in the order of
// j. The activations between the two matmuls are rounded to the type of x, and each expert's output to that of `out`.
struct RoutedExperts {
  static constexpr std::string_view kName = "routed_experts";
  Tensor x;        // [tokens, hidden], in the weights' type, which may be FP8
  Tensor gate_up;  // [experts · 2 · intermediate, hidden]: each expert's gate rows, and then its up rows
  Tensor down;     // [experts · hidden, intermediate]
  Tensor experts;  // from RouteTokens
  Tensor weights;
  Tensor shared;       // optional, as `out`: the output of a shared expert
  Tensor shared_gate;  // F32 [tokens, 1], with `shared`
  float scale = 1;
  Tensor out;  // [tokens, hidden]
  Glu glu = Glu::kSwiGlu;
  // Only the clamped SwiGLU has biases, with one value for each row of the weights, in the type of `out`.
  Tensor gate_up_bias;
  Tensor down_bias;

  int64_t expert_count() const { return down.rows / x.cols; }
  int64_t intermediate() const { return down.cols; }
  // An assignment is one token's choice of one expert. Assignment t · k + j is token t's choice j.
  int64_t assignments() const { return experts.size(); }
  double flops() const { return 6.0 * static_cast<double>(assignments() * x.cols * intermediate()); }
  int64_t activations() const { return assignments() * (2 * x.cols + 3 * intermediate()); }
  bool is_fp8() const { return x.dtype == DType::kFP8; }

  void check() const {
    DS_CHECK(x.is_like_or_fp8(out) && down.is(x.dtype, expert_count() * x.cols, intermediate()));
    DS_CHECK(gate_up.is(x.dtype, expert_count() * 2 * intermediate(), x.cols));
    DS_CHECK(experts.is(DType::kI32, x.rows, experts.cols) && experts.contiguous());
    DS_CHECK(weights.is(DType::kF32, x.rows, experts.cols) && weights.contiguous());
    DS_CHECK(!shared || (shared.is_like(out) && shared_gate.is(DType::kF32, x.rows, 1)));
    DS_CHECK(glu == Glu::kClampedSwiGlu
                 ? gate_up_bias.is(out.dtype, 1, gate_up.rows) && down_bias.is(out.dtype, 1, down.rows)
                 : !gate_up_bias && !down_bias);
  }
};

}  // namespace draftsmith::ops
