#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// out[t] = silu(Σ_j weight[:, j] ⊙ x[t − 3 + j]), with zeros before the document's start.
struct CausalConv {
  static constexpr std::string_view kName = "causal_conv";
  static constexpr int kTaps = 4;
  Tensor x;
  Tensor weight;     // F32 [channels, kTaps]
  Tensor positions;  // I32 [1, rows], within the document
  Tensor out;

  void check() const {
    DS_CHECK(weight.is(DType::kF32, x.cols, kTaps) && positions.is(DType::kI32, 1, x.rows) && out.is_like(x));
  }
};

// By value head and document, from S = 0, with q and k scaled to unit length and q then by 1 / sqrt(key_dim):
// S ← e^g S;  S ← S + k β(v − Sᵀk)ᵀ;  out = Sᵀq,  where β = σ(b) and g = −exp(a_log) · softplus(a + dt_bias).
struct GatedDeltaRule {
  static constexpr std::string_view kName = "gated_delta_rule";
  static constexpr float kEpsilon = 1e-6F;
  Tensor q;  // [rows, key_heads · key_dim]
  Tensor k;  // as q
  Tensor v;  // [rows, value_heads · value_dim]
  int64_t key_dim = 0;
  Tensor a;                 // [rows, value_heads]
  Tensor b;                 // as a
  Tensor a_log;             // F32 [1, value_heads]
  Tensor dt_bias;           // as a_log
  Tensor document_offsets;  // I32 [1, documents + 1]
  Tensor out;               // as v

  int64_t key_heads() const { return q.cols / key_dim; }
  int64_t value_heads() const { return a.cols; }
  int64_t value_dim() const { return v.cols / a.cols; }
  int64_t documents() const { return document_offsets.cols - 1; }

  void check() const {
    DS_CHECK(k.is_like(q) && q.cols % key_dim == 0 && value_heads() % key_heads() == 0);
    DS_CHECK(v.is(q.dtype, q.rows, value_heads() * value_dim()) && out.is_like(v));
    DS_CHECK(a.is(q.dtype, q.rows, value_heads()) && b.is_like(a));
    DS_CHECK(a_log.is(DType::kF32, 1, value_heads()) && dt_bias.is_like(a_log));
    DS_CHECK(document_offsets.dtype == DType::kI32 && documents() > 0);
  }
};

}  // namespace draftsmith::ops
