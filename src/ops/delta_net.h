#pragma once

#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// Says which sequence slot holds a sequence's recurrent state during decoding, and how far the sequence has come.
struct alignas(16) SequenceSlot {
  static constexpr int32_t kStoreStateAfter = 8;
  int32_t slot = 0;
  int32_t length = 0;         // tokens before this pass
  int32_t state_length = 0;   // how many of those tokens the stored state S includes
  int32_t initial_slot = -1;  // in a prefill, the slot whose state this pass continues; −1 starts from S = 0

  // Returns whether a decode step brings the stored S up to `length`.
  constexpr bool stores_state() const { return length - state_length >= kStoreStateAfter; }
  // Returns the ring buffer's rows per sequence slot: enough that a decode step never overwrites a row that it reads.
  static constexpr int64_t ring_for(int64_t rows_per_step) { return 2 * rows_per_step + kStoreStateAfter; }
  constexpr int32_t ring_row(int32_t position, int32_t ring) const { return slot * ring + position % ring; }
};

// out[t] = silu(Σ_j weight[:, j] ⊙ x[t − 3 + j]), with zeros before the document's start.
struct CausalConv {
  static constexpr std::string_view kName = "causal_conv";
  static constexpr int kTaps = 4;
  Tensor x;          // may have deferred scales, unless there is a history
  Tensor weight;     // F32 [channels, kTaps]
  Tensor positions;  // I32 [1, rows], within the document
  Tensor out;
  // These two are optional. With them, a document continues earlier inputs instead of zeros.
  Tensor history;       // [any, channels]
  Tensor history_rows;  // I32 [rows, kTaps − 1]: where x[t − 1 − j] is, if before the document; −1 stands for zeros

  void check() const {
    DS_CHECK(weight.is(DType::kF32, x.cols, kTaps) && positions.is(DType::kI32, 1, x.rows) && out.is_like(x));
    if (!history) return;
    DS_CHECK(history.is(x.dtype, history.rows, x.cols) && history_rows.is(DType::kI32, x.rows, kTaps - 1));
    DS_CHECK(!x.has_deferred_scales());
  }
};

// The gated delta rule of Gated DeltaNet (Yang et al., 2024, arXiv:2412.06464). Each value head of each document starts
// from S = 0. q and k are scaled to unit length, and q then by 1 / sqrt(key_dim). For each token,
//   S ← e^g S;  S ← S + k β(v − Sᵀk)ᵀ;  out = Sᵀq,  where β = σ(b) and g = −exp(a_log) · softplus(a + dt_bias).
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
  // These two are optional. With them, each document starts from the Sᵀ of its initial slot, and writes its final Sᵀ to
  // its own slot unless that is −1. No document may read a slot that another writes.
  Tensor sequence_slots;  // SequenceSlot as I32 [documents, 4]
  Tensor states;          // F32 [sequence slots, value_heads · value_dim · key_dim]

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
    DS_CHECK(!states ||
             (sequence_slots.is(DType::kI32, documents(), 4) && states.is(DType::kF32, states.rows, v.cols * key_dim)));
  }
};

}  // namespace draftsmith::ops
