#pragma once

#include <memory>

#include "model/layers/sublayer.h"

namespace draftsmith {

// Describes a SwiGLU MLP (Shazeer, 2020, arXiv:2002.05202).
struct DenseMlpSpec {
  int64_t intermediate = 0;
  std::string module = "mlp";
  std::string input_norm = "post_attention_layernorm";

  std::unique_ptr<Sublayer> allocate(WeightBuilder& weights) const;
  std::vector<int64_t> matmul_sides() const { return {intermediate}; }
  static int64_t idle_weights(int64_t /*hidden*/) { return 0; }
};

}  // namespace draftsmith
