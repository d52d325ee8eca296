#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/config_reader.h"
#include "model/layers/sublayer.h"
#include "model/layers/weight_builder.h"
#include "ops/experts.h"

namespace draftsmith {

// Describes a mixture of experts (Shazeer et al., 2017, arXiv:1701.06538), each of which is a gated MLP.
struct ExpertsSpec {
  int64_t experts = 0;
  int64_t top_k = 0;
  int64_t intermediate = 0;
  // The routing weights are a softmax over the chosen experts if this is set, and otherwise over all of them.
  bool renormalise = true;
  // Every token also passes through a shared expert of this size, behind a sigmoid gate. 0 means that there is none.
  int64_t shared_intermediate = 0;
  ops::Glu glu = ops::Glu::kSwiGlu;
  bool has_biases = false;  // in the router and in every expert
  // The router then has a norm of its own, and a factor for each expert's routing weight, as in Gemma 4.
  bool has_router_scales = false;
  // Fused tensors then alternate gate and up features, as in gpt-oss.
  bool is_stored_interleaved = false;
  std::string prefix = "mlp.";  // starts the names of the router and the experts
  std::string router = "gate";
  std::string input_norm = "post_attention_layernorm";

  // Reads the number of experts, their size, and the number for each token.
  static ExpertsSpec read(const ConfigReader& config, std::string_view size_key,
                          std::string_view top_k_key = "num_experts_per_tok");
  // Returns what starts the names of one expert's tensors, in a checkpoint that stores each expert by itself.
  std::string expert_prefix(int64_t expert) const;

  std::unique_ptr<Sublayer> allocate(WeightBuilder& weights) const;
  std::vector<int64_t> matmul_sides() const { return {intermediate, shared_intermediate}; }
  int64_t idle_weights(int64_t hidden) const { return 3 * (experts - top_k) * intermediate * hidden; }
};

class ExpertsSublayer final : public Sublayer {
 public:
  ExpertsSublayer(const ExpertsSpec& spec, WeightBuilder& weights);

  void forward(const Tensor& x, const LayerContext& context) const override { add_output(x, x, context); }
  // Adds the experts' output for x to `out`.
  void add_output(const Tensor& x, const Tensor& out, const LayerContext& context) const;

 private:
  Tensor run_shared_expert(const Tensor& input, DType dtype, const LayerContext& context) const;

  ExpertsSpec spec_;
  Tensor input_norm_;
  Tensor router_;  // one row for each expert, and then the shared expert's gate
  Tensor router_norm_;
  Tensor router_bias_;
  Tensor expert_scales_;
  ops::Weight gate_up_;
  ops::Weight down_;
  Tensor gate_up_bias_;
  Tensor down_bias_;
  ops::Weight shared_gate_up_;
  ops::Weight shared_down_;
};

}  // namespace draftsmith
