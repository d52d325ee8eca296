#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/config_reader.h"
#include "model/layers/sublayer.h"
#include "model/layers/weight_builder.h"

namespace draftsmith {

// Describes a mixture of experts (Shazeer et al., 2017, arXiv:1701.06538), each of which is a SwiGLU MLP.
struct ExpertsSpec {
  int64_t experts = 0;
  int64_t top_k = 0;
  int64_t intermediate = 0;
  // The routing weights are a softmax over the chosen experts if this is set, and otherwise over all of them.
  bool renormalise = true;
  // Every token also passes through a shared expert of this size, behind a sigmoid gate. 0 means that there is none.
  int64_t shared_intermediate = 0;
  std::string module = "mlp";
  std::string router = "gate";
  std::string input_norm = "post_attention_layernorm";

  // Reads the number of experts, the number for each token, and their size, which `size_key` names.
  static ExpertsSpec read(const ConfigReader& config, std::string_view size_key);
  // Returns what starts the names of one expert's tensors, in a checkpoint that stores each expert by itself.
  std::string expert_prefix(int64_t expert) const;

  std::unique_ptr<Sublayer> allocate(WeightBuilder& weights) const;
  std::vector<int64_t> matmul_sides() const { return {intermediate, shared_intermediate}; }
  int64_t idle_weights(int64_t hidden) const { return 3 * (experts - top_k) * intermediate * hidden; }
};

}  // namespace draftsmith
