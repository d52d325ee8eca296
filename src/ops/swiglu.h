#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// The gated linear units of Shazeer (2020, arXiv:2002.05202).
enum class Glu : uint8_t {
  kSwiGlu,  // silu(gate) ⊙ up
  kGeGlu,   // gelu(gate) ⊙ up, with GELU's tanh approximation
  // This is gpt-oss's: g ⊙ sigmoid(1.702 g) ⊙ (1 + u), where g is the gate limited from above and u is up clamped.
  kClampedSwiGlu,
};
constexpr float kSwiGluLimit = 7;

// out = glu(gate, up).
struct SwiGlu {
  static constexpr std::string_view kName = "swiglu";
  Tensor gate_up;  // [rows, gate | up]; may have deferred scales
  Tensor out;      // may be FP8
  Glu glu = Glu::kSwiGlu;

  void check() const {
    DS_CHECK(gate_up.cols == 2 * out.cols && out.is_like_or_fp8(gate_up.col_range(0, out.cols)));
    DS_CHECK(glu != Glu::kClampedSwiGlu);
  }
};

// Both inputs have deferred scales, or neither has. What overwrites them has none.
struct SwiGluBackward {
  static constexpr std::string_view kName = "swiglu_backward";
  Tensor gate_up;  // overwritten with its own gradient
  Tensor d_out;    // overwritten with the forward output, so that output need not be kept
  Tensor in_fp8;   // optional: receives the gradient of gate_up too

  void check() const {
    SwiGlu{.gate_up = gate_up, .out = d_out}.check();
    DS_CHECK(gate_up.has_deferred_scales() == d_out.has_deferred_scales());
    DS_CHECK(!in_fp8 || in_fp8.is_like_or_fp8(gate_up));
  }
};

}  // namespace draftsmith::ops
