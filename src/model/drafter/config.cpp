#include "model/drafter/config.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "core/error.h"
#include "core/log.h"

namespace draftsmith {
namespace {

constexpr int64_t kDefaultBlockSize = 16;
constexpr int64_t kDefaultWindow = 2048;
constexpr int64_t kWidestHead = 128;

AttentionShape default_attention(const TargetConfig& target) {
  const std::optional<AttentionShape>& of_family = target.drafter.attention;
  if (of_family && of_family->head_dim <= kWidestHead) return *of_family;
  const int64_t kv_heads = std::clamp<int64_t>(target.hidden / (4 * kWidestHead), 1, 8);
  return {.heads = 4 * kv_heads, .kv_heads = kv_heads, .head_dim = kWidestHead};
}

std::vector<DrafterLayerType> layer_types(const DrafterChoices& choices) {
  if (choices.layer_types.empty()) {
    return std::vector<DrafterLayerType>(choices.layers.value_or(kDefaultDrafterLayers),
                                         {choices.window > 0, choices.causal});
  }
  if (choices.layers && choices.layers != std::ssize(choices.layer_types)) {
    throw UserError("--layer-types",
                    std::format("names {} layers, but --layers is {}", choices.layer_types.size(), *choices.layers),
                    "name one type a layer, or leave out --layers");
  }
  std::vector<DrafterLayerType> layers;
  for (const std::string& type : choices.layer_types) {
    const bool sliding = type == "sliding" || type == "sliding_attention";
    if (!sliding && type != "full" && type != "full_attention") {
      throw UserError("--layer-types", std::format("'{}' is not a layer type", type), "use full or sliding");
    }
    if (sliding && choices.window == 0) {
      throw UserError("--layer-types", "names a sliding layer, but --window is 0",
                      "give the window's length, such as --window 2048");
    }
    layers.push_back({sliding, choices.causal});
  }
  return layers;
}

}  // namespace

// lrint rounds halves to even, as Python's round() does in the reference implementation.
std::vector<int64_t> default_taps(int64_t target_layers, int64_t count) {
  count = std::min(count, target_layers - 3);
  if (count <= 1) return {std::min(target_layers / 2, target_layers - 2)};
  std::vector<int64_t> taps(count);
  for (int64_t i = 0; i < count; ++i) {
    taps[i] = std::lrint(1 + static_cast<double>(i * (target_layers - 4)) / static_cast<double>(count - 1));
  }
  return taps;
}

std::optional<bool> DrafterConfig::causal() const {
  const int64_t count = std::ranges::count_if(layers, &DrafterLayerType::causal);
  return count == 0 || count == std::ssize(layers) ? std::optional(count > 0) : std::nullopt;
}

bool DrafterConfig::mixes_layer_types() const {
  return window > 0 && !std::ranges::all_of(layers, &DrafterLayerType::sliding);
}

void DrafterConfig::follow_arch(const DrafterChoices& choices, bool is_trained) {
  if (architecture->is_plain() && !choices.arch.empty())
    architecture = DrafterArchitecture::find(choices.arch)->make(*this, is_trained);
}

void DrafterConfig::refuse_other(const DrafterChoices& choices, std::optional<int64_t> chosen_mask,
                                 std::string_view source) const {
  const auto check = [&](std::string_view flag, const std::string& chosen, const std::string& own) {
    if (chosen.empty() || chosen == own) return;
    throw UserError(flag, std::format("is {}, but the drafter {} has {}", chosen, source, own),
                    std::format("leave out {}: a loaded drafter keeps its own settings", flag));
  };
  const auto number = [](std::optional<int64_t> value) { return value ? std::to_string(*value) : ""; };
  const auto list = [](const auto& values, const auto& word_of) {
    std::vector<std::string> words(values.size());
    std::ranges::transform(values, words.begin(), word_of);
    return join(words, ",");
  };
  check("--arch", architecture->is_plain() ? "" : choices.arch, std::string(arch()));
  check("--layers", number(choices.layers), number(std::ssize(layers)));
  check("--taps", list(choices.taps, number), list(taps, number));
  check("--block-size", number(choices.block_size), number(block_size));
  check("--mask-token", number(chosen_mask), number(mask_token));
  check("--window", number(choices.window), number(window));
  check("--causal", choices.causal && causal() != true ? "given" : "", "bidirectional layers");
  check("--layer-types",
        list(choices.layer_types, [](const std::string& type) { return type.substr(0, type.find("_attention")); }),
        list(layers, [](DrafterLayerType type) { return type.sliding ? "sliding" : "full"; }));
}

DrafterConfig DrafterConfig::for_target(const TargetConfig& target, const DrafterChoices& choices) {
  DrafterConfig config{.vocabulary = target.vocabulary,
                       .hidden = target.hidden,
                       .intermediate = target.drafter.intermediate,
                       .max_positions = target.max_positions,
                       .rope_theta = target.drafter.rope_theta,
                       .attention = default_attention(target),
                       .layers = layer_types(choices),
                       .target_layers = std::ssize(target.layers),
                       .taps = choices.taps,
                       .block_size = choices.block_size.value_or(kDefaultBlockSize),
                       .target_scales_embedding = target.scales.embedding != 1};
  if (std::ranges::any_of(config.layers, &DrafterLayerType::sliding))
    config.window = choices.window.value_or(kDefaultWindow);
  if (config.taps.empty()) config.taps = default_taps(config.target_layers, std::ssize(config.layers));
  for (const int64_t tap : config.taps) {
    if (tap < 0 || tap > config.target_layers - 2) {
      throw UserError("--taps",
                      std::format("layer {} cannot be tapped in a target of {} layers", tap, config.target_layers),
                      std::format("choose among 0 to {}; servers give the last layer's output only normalised",
                                  config.target_layers - 2));
    }
  }
  if (std::ranges::adjacent_find(config.taps, std::greater_equal()) != config.taps.end()) {
    throw UserError("--taps", "the layers are not in ascending order",
                    "name each once, lowest first, as servers gather them");
  }
  config.follow_arch(choices, false);
  return config;
}

}  // namespace draftsmith
