#pragma once

#include <memory>
#include <optional>

#include "model/layers/sublayer.h"

namespace draftsmith {

// Describes causal grouped-query attention (Ainslie et al., 2023, arXiv:2305.13245).
struct AttentionSpec {
  AttentionShape shape;
  Rope rope;
  bool qkv_bias = false;
  bool qk_norm = false;  // an RMSNorm over each head of q and k, before RoPE
  // q_proj also makes a sigmoid gate for each head's output (Qiu et al., 2025, arXiv:2505.06708).
  bool output_gate = false;
  float softmax_scale = 0;         // 0 stands for 1 / sqrt(head_dim)
  int64_t window = 0;              // the tokens that a query sees, its own included; 0 is all
  std::optional<Rope> query_rope;  // if it differs from `rope`
  bool output_bias = false;
  bool has_sinks = false;  // a learnt logit in each head's softmax
  bool v_norm = false;     // an RMSNorm without weights over each head of v
  bool v_from_k_proj = false;
  std::string output_norm;  // if named, an RMSNorm before the output is added to the residual stream
  std::string module = "self_attn";
  std::string input_norm = "input_layernorm";

  const Rope& rope_of_queries() const { return query_rope ? *query_rope : rope; }
  std::unique_ptr<Sublayer> allocate(WeightBuilder& weights) const;
  KvCache::Layer allocate_cache(DType dtype, const KvCache::Size& size, Arena& memory) const {
    return {.keys_and_values = KvCache::alloc_pages(shape, dtype, size, memory)};
  }
  static int64_t state_values() { return 0; }
  std::vector<int64_t> matmul_sides() const { return {shape.q_width()}; }
};

}  // namespace draftsmith
