#pragma once

#include <cmath>
#include <span>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace draftsmith::ops {

// The key rows that one query row attends to: two half-open intervals, the second after the first, not both empty.
// A target token sees its document so far. A drafter row sees its context and then its own block, as in DFlash (Chen et
// al., 2026, arXiv:2602.06036).
struct alignas(16) KeySpans {
  int32_t context_begin = 0;
  int32_t context_end = 0;
  int32_t block_begin = 0;
  int32_t block_end = 0;

  constexpr bool contains(int32_t key) const {
    return (key >= context_begin && key < context_end) || (key >= block_begin && key < block_end);
  }
};

// Returns the causal spans of packed documents, given each row's position within its document.
inline std::vector<KeySpans> causal_spans(std::span<const int32_t> positions) {
  std::vector<KeySpans> spans(positions.size());
  for (int32_t row = 0; row < std::ssize(positions); ++row) spans[row] = {row - positions[row], row + 1};
  return spans;
}

// Grouped-query softmax attention. The score matrix is never stored: the back ends use
// the tiling of FlashAttention-2 (Dao, 2023, arXiv:2307.08691) with an online softmax (Milakov and Gimelshein, 2018,
// arXiv:1805.02867).
struct Attention {
  static constexpr std::string_view kName = "attention";
  Tensor q;      // [queries, heads · head_dim]
  Tensor k;      // [keys, kv_heads · head_dim]
  Tensor v;      // as k
  Tensor spans;  // KeySpans as I32 [queries, 4]; fastest when neighbouring rows have neighbouring spans
  int64_t head_dim = 0;
  Tensor gate;         // optional, as q: the output is multiplied by sigmoid(gate)
  Tensor out;          // as q
  Tensor log_sum_exp;  // optional, F32 [queries, heads]
  float scale = 0;     // multiplies the scores; 0 stands for 1 / sqrt(head_dim)
  // This is optional, and F32 [1, heads]. A sink is one more term of the softmax, which is not scaled and has no value.
  Tensor sinks;

  float softmax_scale() const { return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(head_dim)); }
  int64_t heads() const { return q.cols / head_dim; }
  int64_t kv_heads() const { return k.cols / head_dim; }
  int64_t group() const { return q.cols / k.cols; }

  void check() const {
    DS_CHECK(k.dtype == q.dtype && k.cols % head_dim == 0 && q.cols % k.cols == 0 && v.is_like(k));
    DS_CHECK(spans.is(DType::kI32, q.rows, 4) && out.is_like(q) && (!gate || gate.is_like(q)));
    DS_CHECK(!log_sum_exp || log_sum_exp.is(DType::kF32, q.rows, heads()));
    DS_CHECK(!sinks || sinks.is(DType::kF32, 1, heads()));
  }
};

struct AttentionBackward {
  static constexpr std::string_view kName = "attention_backward";
  Attention forward;  // the forward pass as it ran: with log_sum_exp, without a gate or sinks
  Tensor d_out;
  Tensor d_q;
  Tensor d_k;
  Tensor d_v;

  void check() const {
    forward.check();
    DS_CHECK(forward.log_sum_exp && !forward.gate && !forward.sinks && d_out.is_like(forward.q));
    DS_CHECK(d_q.is_like(forward.q) && d_k.is_like(forward.k) && d_v.is_like(forward.v));
  }
};

}  // namespace draftsmith::ops
