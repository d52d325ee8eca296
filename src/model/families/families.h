#pragma once

#include <string>
#include <vector>

#include "model/target/config.h"

namespace draftsmith {

// Each family is one file in this folder and one row in families.cpp. Its function is given the text model's part of
// config.json.
TargetConfig read_gemma4(const ConfigReader& config);
TargetConfig read_gemma4_unified(const ConfigReader& config);
TargetConfig read_gpt_oss(const ConfigReader& config);
TargetConfig read_granitemoe(const ConfigReader& config);
TargetConfig read_llama(const ConfigReader& config);
TargetConfig read_ministral3(const ConfigReader& config);
TargetConfig read_mistral(const ConfigReader& config);
TargetConfig read_mistral3(const ConfigReader& config);
TargetConfig read_qwen2(const ConfigReader& config);
TargetConfig read_qwen3(const ConfigReader& config);
TargetConfig read_qwen3_moe(const ConfigReader& config);
TargetConfig read_qwen3_5(const ConfigReader& config);
TargetConfig read_qwen3_5_moe(const ConfigReader& config);

// `file` is the whole of a config.json.
TargetConfig read_any_family(const ConfigReader& file);
// These two are for an architecture that has no row, and take the whole file too. The commands continue a remedy.
TargetConfig read_unknown_family(const ConfigReader& file);
std::string commands_for_unknown_family(const ConfigReader& file);

// The remaining functions are helpers for the families' own files, and are defined in decoder.cpp.

// Reads the keys that all Llama-like decoders have. It leaves the layers empty. `intermediate_key` gives the nominal
// size.
TargetConfig read_decoder(const ConfigReader& config, double default_rotated_share = 1,
                          std::string_view intermediate_key = "intermediate_size");
inline constexpr std::string_view kUseUsualLayers = "use a model with the usual layers of its family";
// Refuses attention_bias and mlp_bias.
void refuse_biases(const ConfigReader& config);
// Returns one type for each layer: "full_attention" or one of `other_types`. Where the config lists none, every layer
// has full attention.
std::vector<std::string> read_layer_types(const ConfigReader& config, const std::vector<std::string>& other_types = {});
// Returns each layer's window, or 0 for full attention. Where the config lists no types, every `period`th layer is
// full.
std::vector<int64_t> read_windows(const ConfigReader& config, int64_t period);
// Returns `count` layers that each have this attention and a dense MLP of the nominal size.
std::vector<LayerSpec> dense_layers(const TargetConfig& target, size_t count, const AttentionSpec& attention);
// Gives the drafter an MLP of three times the hidden size, as z-lab's drafters for mixtures of experts have. Such a
// target has no dense MLP whose size it could copy.
void size_drafter_for_experts(TargetConfig& target);

// Reads all that Qwen3.5's dense models and its mixtures of experts share. It is defined in qwen3_5.cpp.
TargetConfig read_qwen3_5_with(const ConfigReader& config, std::string_view intermediate_key);

}  // namespace draftsmith
