// Reads IBM's Granite 3 mixtures of experts, which are Llama's layers with four constant multipliers.
#include "model/families/families.h"

namespace draftsmith {

TargetConfig read_granitemoe(const ConfigReader& config) {
  refuse_biases(config);
  TargetConfig target = read_decoder(config);
  const auto constant = [&](std::string_view key) { return static_cast<float>(config.positive(key, 1)); };
  target.scales = {.embedding = constant("embedding_multiplier"),
                   .residual = constant("residual_multiplier"),
                   .logits = 1 / constant("logits_scaling")};
  const AttentionSpec attention{.shape = target.nominal.attention,
                                .rope = target.nominal.rope,
                                .softmax_scale = constant("attention_multiplier")};
  ExpertsSpec experts = ExpertsSpec::read(config, "intermediate_size");
  experts.prefix = "block_sparse_moe.";
  experts.router = "router";
  target.layers.assign(read_layer_types(config).size(), {attention, experts});

  size_drafter_for_experts(target);
  target.first_server_releases = {{"vLLM", "0.33.0"}, {"SGLang", ""}, {"llama.cpp", "as in llama-cpp-python 0.3.38,"}};
  return target;
}

}  // namespace draftsmith
