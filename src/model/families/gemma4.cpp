// Reads the text models of Gemma 4, dense or with experts. Their full-attention layers have fewer and wider KV heads.
#include <charconv>
#include <cmath>
#include <format>

#include "model/families/families.h"

namespace draftsmith {
namespace {

void refuse_other_gemmas(const ConfigReader& config) {
  for (const std::string_view key : {"hidden_size_per_layer_input", "num_kv_shared_layers"}) {
    if (config.is_set(key))
      config.refuse(key, "as in the E2B and E4B, which are not supported",
                    "use a larger Gemma 4" + commands_for_unknown_family(config));
  }
  if (config.text("use_bidirectional_attention", "") == "all")
    config.refuse("use_bidirectional_attention", "so this is not a causal model", kUseUsualLayers);
  if (config.text("hidden_activation", "gelu_pytorch_tanh") != "gelu_pytorch_tanh")
    config.refuse("hidden_activation", "but only gelu_pytorch_tanh is supported", kUseUsualLayers);
  refuse_biases(config);
}

// transformers saves the sizes that differ under each layer's number, which it pads with zeros.
ConfigReader overrides_of_layer(const ConfigReader& config, int64_t layer) {
  const ConfigReader all = config.section("per_layer_config");
  for (const std::string& key : all.keys()) {
    int64_t number = -1;
    std::from_chars(key.data(), key.data() + key.size(), number);
    if (number == layer) return all.section(key);
  }
  return all.section(std::to_string(layer));
}

AttentionShape read_gemma4_heads(const ConfigReader& config, int64_t layer, bool is_full) {
  AttentionShape shape = AttentionShape::read(config);
  if (config.has("per_layer_config")) {
    const ConfigReader own = overrides_of_layer(config, layer);
    own.refuse_unknown({"head_dim", "num_key_value_heads"}, kUseUsualLayers);
    shape = {shape.heads, own.size("num_key_value_heads", shape.kv_heads), own.width("head_dim", shape.head_dim)};
  } else if (is_full) {
    shape.head_dim = config.width("global_head_dim", 512);
    if (config.flag("attention_k_eq_v", false))
      shape.kv_heads = config.size("num_global_key_value_heads", shape.kv_heads);
  }
  if (shape.heads % shape.kv_heads != 0)
    config.refuse_malformed("num_attention_heads",
                            std::format("a multiple of layer {}'s {} KV heads", layer, shape.kv_heads));
  if (shape.head_dim % 16 != 0)
    config.refuse_malformed(
        "head_dim", std::format("a multiple of 16 in every layer, unlike layer {}'s {}", layer, shape.head_dim));
  return shape;
}

AttentionSpec read_gemma4_attention(const ConfigReader& config, int64_t layer, int64_t window) {
  const AttentionShape shape = read_gemma4_heads(config, layer, window == 0);
  const std::string_view type = window == 0 ? "full_attention" : "sliding_attention";
  const ConfigReader ropes = config.section("rope_parameters");
  if (!ropes.has(type)) ropes.refuse_malformed(type, "the parameters of these layers' RoPE");
  return {.shape = shape,
          .rope = Rope::read(config, ropes.section(type), shape.head_dim, 1),
          .qk_norm = true,
          .softmax_scale = 1,
          .window = window,
          .v_norm = true,
          .v_from_k_proj = window == 0 && config.flag("attention_k_eq_v", false),
          .output_norm = "post_attention_layernorm"};
}

Gemma4MlpSpec read_gemma4_mlp(const ConfigReader& config) {
  Gemma4MlpSpec mlp{{.intermediate = config.width("intermediate_size"),
                     .glu = ops::Glu::kGeGlu,
                     .input_norm = "pre_feedforward_layernorm"}};
  if (!config.flag("enable_moe_block", false)) return mlp;
  ExpertsSpec& experts = mlp.experts.emplace(ExpertsSpec::read(config, "moe_intermediate_size", "top_k_experts"));
  experts.glu = ops::Glu::kGeGlu;
  experts.has_router_scales = true;
  experts.prefix = "";
  experts.router = "router";
  experts.input_norm = "pre_feedforward_layernorm_2";
  return mlp;
}

}  // namespace

TargetConfig read_gemma4_unified(const ConfigReader& config) {
  refuse_other_gemmas(config);
  TargetConfig target = read_decoder(config);
  target.tied_head = config.flag("tie_word_embeddings", true);
  target.scales = {.embedding = std::sqrt(static_cast<float>(target.hidden)),
                   .logit_cap = static_cast<float>(config.positive("final_logit_softcapping", 0))};
  // transformers makes the last layer a full one, whatever the config says.
  std::vector<int64_t> windows = read_windows(config, 6);
  windows.back() = 0;
  const Gemma4MlpSpec mlp = read_gemma4_mlp(config);
  for (const int64_t window : windows)
    target.layers.push_back({read_gemma4_attention(config, std::ssize(target.layers), window), mlp});
  // These are the oldest releases that were checked.
  target.first_server_releases = {{"vLLM", "0.32.0"}, {"SGLang", "1.0.1"}};

  constexpr int64_t kPublishedVocabulary = 262144;
  if (target.vocabulary == kPublishedVocabulary) target.drafter.mask_token = 4;
  target.drafter.rope_theta = std::get<AttentionSpec>(target.layers.back().mixer).rope.theta;
  target.drafter.must_state_embedding_scale = true;
  if (mlp.experts) size_drafter_for_experts(target);
  return target;
}

// This type differs from the unified one in that a config without the key has per-layer inputs.
TargetConfig read_gemma4(const ConfigReader& config) {
  if (!config.has("hidden_size_per_layer_input")) config.refuse_malformed("hidden_size_per_layer_input", "0");
  return read_gemma4_unified(config);
}

}  // namespace draftsmith
