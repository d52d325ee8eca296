#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numbers>

#include "ops/rope.h"

namespace draftsmith {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Interpolates between the frequency divided by `factor`, at a `kept` of 0, and the unchanged frequency, at 1.
float stretch(float frequency, double factor, double kept) {
  return static_cast<float>(std::lerp(frequency / factor, double{frequency}, std::clamp(kept, 0.0, 1.0)));
}

// Applies the RoPE scaling of Llama 3.1 (Grattafiori et al., 2024, arXiv:2407.21783). Low frequencies are divided by
// `factor`, high frequencies are kept, and those in between are interpolated.
void scale_as_llama3(Rope& rope, const ConfigReader& scaling, double factor, double trained_length) {
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  if (high <= low) scaling.refuse_malformed("high_freq_factor", "above low_freq_factor");
  for (float& frequency : rope.frequencies) {
    frequency = stretch(frequency, factor, (trained_length * frequency / kTurn - low) / (high - low));
  }
}

// Applies YaRN (Peng et al., 2023, arXiv:2309.00071). A linear ramp over the pairs leads from the high frequencies,
// which are kept, to the low frequencies, which are divided by `factor`.
void scale_as_yarn(Rope& rope, const ConfigReader& scaling, double factor, double trained_length) {
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(trained_length / (turns * kTurn)) / std::log(rope.theta);
  };
  double first = pair_that_turns(scaling.positive("beta_fast", 32));
  double last = pair_that_turns(scaling.positive("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  double pair = 0;
  for (float& frequency : rope.frequencies) {
    frequency = stretch(frequency, factor, 1 - (pair++ - first) / (last == first ? 0.001 : last - first));
  }
  const auto magnitude = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  const double derived = scaling.has("mscale") && scaling.has("mscale_all_dim")
                             ? magnitude(scaling.positive("mscale")) / magnitude(scaling.positive("mscale_all_dim"))
                             : magnitude(1);
  rope.scale = static_cast<float>(scaling.positive("attention_factor", derived));
}

}  // namespace

Rope Rope::plain(double theta, int64_t rotated_width) {
  Rope rope{.theta = theta};
  // The frequencies are computed in FP32, as in transformers, because their last bit matters at long positions.
  for (int64_t dim = 0; dim < rotated_width; dim += 2) {
    rope.frequencies.push_back(
        1 / std::pow(static_cast<float>(theta), static_cast<float>(dim) / static_cast<float>(rotated_width)));
  }
  return rope;
}

ConfigReader Rope::parameters_in(const ConfigReader& config) {
  return config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

Rope Rope::read(const ConfigReader& config, int64_t head_dim, double default_rotated_share) {
  return read(config, parameters_in(config), head_dim, default_rotated_share);
}

Rope Rope::read(const ConfigReader& config, const ConfigReader& scaling, int64_t head_dim,
                double default_rotated_share) {
  const auto setting = [&](std::string_view key, double fallback) {
    return scaling.positive(key, config.positive(key, fallback));
  };
  const double share = setting("partial_rotary_factor", default_rotated_share);
  const auto rotated_width = static_cast<int64_t>(static_cast<double>(head_dim) * std::min(share, 2.0));
  if (rotated_width == 0 || rotated_width > head_dim || rotated_width % 8 != 0) {
    config.refuse_malformed("partial_rotary_factor",
                            std::format("a share of {} that is a multiple of 8, unlike {}", head_dim, share));
  }
  Rope rope = plain(setting("rope_theta", 1e4), rotated_width);

  const std::string_view type_key = scaling.has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.text(type_key, "default");
  const double trained_length =
      setting("original_max_position_embeddings", config.positive("max_position_embeddings", 2048));
  if (type == "llama3") {
    scale_as_llama3(rope, scaling, scaling.positive("factor"), trained_length);
  } else if (type == "yarn") {
    scale_as_yarn(rope, scaling, scaling.positive("factor"), trained_length);
  } else if (type == "linear") {
    // This is position interpolation (Chen et al., 2023, arXiv:2306.15595).
    for (float& frequency : rope.frequencies) frequency = stretch(frequency, scaling.positive("factor"), 0);
  } else if (type == "proportional") {
    // This is p-RoPE (Barbero et al., 2024, arXiv:2410.06205). It pairs the whole head, and stops the slowest pairs.
    rope = plain(rope.theta, head_dim);
    std::fill(rope.frequencies.begin() + rotated_width / 2, rope.frequencies.end(), 0.0F);
    for (float& frequency : rope.frequencies) frequency = stretch(frequency, scaling.positive("factor", 1), 0);
  } else if (type != "default") {
    scaling.refuse(type_key, "which is not supported",
                   "use a model with default, linear, llama3, proportional or yarn RoPE");
  }
  return rope;
}

Tensor Rope::table(Device& device, const Tensor& positions) const {
  const Tensor out = device.arena().alloc(DType::kF32, positions.cols, 2 * std::ssize(frequencies));
  device.run(ops::RopeTable{.positions = positions,
                            .frequencies = device.upload_async(frequencies, DType::kF32),
                            .scale = scale,
                            .out = out,
                            .growth = growth,
                            .period = period});
  return out;
}

}  // namespace draftsmith
