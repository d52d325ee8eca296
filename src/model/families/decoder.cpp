// The model families share these helpers for reading config.json.
#include <algorithm>
#include <format>

#include "model/families/families.h"

namespace draftsmith {
namespace {

constexpr int64_t kMaxLayers = 1024;

}  // namespace

TargetConfig read_decoder(const ConfigReader& config, double default_rotated_share, std::string_view intermediate_key) {
  if (config.text("hidden_act", "silu") != "silu")
    config.refuse("hidden_act", "but only silu is supported", kUseUsualLayers);
  TargetConfig target{.vocabulary = config.size("vocab_size"),
                      .hidden = config.width("hidden_size"),
                      .max_positions = config.size("max_position_embeddings", 32768),
                      .epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6)),
                      .tied_head = config.flag("tie_word_embeddings", false)};
  NominalSizes& nominal = target.nominal;
  nominal.intermediate = config.width(intermediate_key);
  nominal.attention = AttentionShape::read(config);
  nominal.rope = Rope::read(config, nominal.attention.head_dim, default_rotated_share);
  target.drafter = {nominal.attention, nominal.intermediate, nominal.rope.theta};
  return target;
}

void refuse_biases(const ConfigReader& config) {
  for (const std::string_view key : {"attention_bias", "mlp_bias"}) {
    if (config.flag(key, false)) config.refuse(key, "which is not supported", kUseUsualLayers);
  }
}

std::vector<std::string> read_layer_types(const ConfigReader& config, const std::vector<std::string>& other_types) {
  const int64_t count = config.size("num_hidden_layers");
  if (count > kMaxLayers) config.refuse_malformed("num_hidden_layers", std::format("at most {}", kMaxLayers));
  std::vector<std::string> types = config.texts("layer_types");
  if (types.empty()) {
    if (config.flag("use_sliding_window", false))
      config.refuse("use_sliding_window", "but sliding windows are not supported in this family",
                    "use a target with full attention");
    types.assign(count, "full_attention");
  }
  if (std::ssize(types) != count) config.refuse_malformed("layer_types", std::format("a list of {} layers", count));
  for (const std::string& type : types) {
    if (type != "full_attention" && std::ranges::count(other_types, type) == 0)
      config.refuse("layer_types", std::format("but {} layers are not supported in this family", type),
                    kUseUsualLayers);
  }
  return types;
}

std::vector<int64_t> read_windows(const ConfigReader& config, int64_t period) {
  std::vector<int64_t> windows;
  for (const std::string& type : read_layer_types(config, {"sliding_attention"})) {
    const bool is_full = config.has("layer_types") ? type == "full_attention" : (std::ssize(windows) + 1) % period == 0;
    windows.push_back(is_full ? 0 : config.size("sliding_window"));
  }
  return windows;
}

std::vector<LayerSpec> dense_layers(const TargetConfig& target, size_t count, const AttentionSpec& attention) {
  return {count, LayerSpec{attention, DenseMlpSpec{target.nominal.intermediate}}};
}

void size_drafter_for_experts(TargetConfig& target) { target.drafter.intermediate = 3 * target.hidden; }

}  // namespace draftsmith
