// A preset gives the shapes of a published model, so that benchmarks can run without a download.
#include <algorithm>
#include <array>

#include "model/families/families.h"

namespace draftsmith {
namespace {

struct Preset {
  std::string_view name;
  std::string_view config;
};

// The first preset is the default.
constexpr std::array kPresets{
    Preset{"qwen3.6-27b", R"({
      "model_type": "qwen3_5", "vocab_size": 248320, "hidden_size": 5120, "intermediate_size": 17408,
      "num_hidden_layers": 64, "full_attention_interval": 4, "max_position_embeddings": 262144, "rope_theta": 1e7,
      "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256, "linear_num_key_heads": 16,
      "linear_key_head_dim": 128, "linear_num_value_heads": 48, "linear_value_head_dim": 128})"},
    Preset{"qwen3.6-35b-a3b", R"({
      "model_type": "qwen3_5_moe", "vocab_size": 248320, "hidden_size": 2048, "num_experts": 256,
      "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
      "num_hidden_layers": 40, "full_attention_interval": 4, "max_position_embeddings": 262144, "rope_theta": 1e7,
      "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "linear_num_key_heads": 16,
      "linear_key_head_dim": 128, "linear_num_value_heads": 32, "linear_value_head_dim": 128})"},
    Preset{"qwen3.5-122b-a10b", R"({
      "model_type": "qwen3_5_moe", "vocab_size": 248320, "hidden_size": 3072, "num_experts": 256,
      "num_experts_per_tok": 8, "moe_intermediate_size": 1024, "shared_expert_intermediate_size": 1024,
      "num_hidden_layers": 48, "full_attention_interval": 4, "max_position_embeddings": 262144, "rope_theta": 1e7,
      "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 256, "linear_num_key_heads": 16,
      "linear_key_head_dim": 128, "linear_num_value_heads": 64, "linear_value_head_dim": 128})"},
    Preset{"gemma-4-31b", R"({
      "model_type": "gemma4_text", "vocab_size": 262144, "hidden_size": 5376, "intermediate_size": 21504,
      "num_hidden_layers": 60, "sliding_window": 1024, "max_position_embeddings": 262144, "attention_k_eq_v": true,
      "num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 256, "num_global_key_value_heads": 4,
      "global_head_dim": 512, "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30, "rope_parameters": {
      "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
      "sliding_attention": {"rope_theta": 1e4}}})"},
    Preset{"gpt-oss-20b", R"({
      "model_type": "gpt_oss", "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
      "num_local_experts": 32, "num_experts_per_tok": 4, "num_hidden_layers": 24, "sliding_window": 128,
      "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
      "rope_parameters": {"rope_type": "yarn", "rope_theta": 1.5e5, "factor": 32, "truncate": false,
      "original_max_position_embeddings": 4096}})"},
};

}  // namespace

TargetConfig TargetConfig::preset(std::string_view name) {
  const auto* found = std::ranges::find(kPresets, name, &Preset::name);
  DS_CHECK(found != kPresets.end());
  return read_any_family(ConfigReader::parse(found->config, name));
}

std::vector<std::string> TargetConfig::preset_names() {
  std::vector<std::string> names(kPresets.size());
  std::ranges::transform(kPresets, names.begin(), &Preset::name);
  return names;
}

}  // namespace draftsmith
