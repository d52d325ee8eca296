#include "job/fingerprints.h"

#include <format>

#include "io/digest.h"

namespace draftsmith::fingerprint_v1 {
namespace {

// A new kind of mixer does not compile until it has a code here.
uint8_t code_of(const AttentionSpec&) { return 0; }
uint8_t code_of(const DeltaNetSpec&) { return 1; }

// Adds the values that the first families do not have. Each is left out at its default, so their fingerprints stand.
void add_later_values(Digest& all, const TargetConfig& config) {
  const auto add = [&](std::string_view name, auto value, auto usual) {
    if (value != usual) all.add(std::format("{}={}", name, value));
  };
  add("embedding_scale", config.scales.embedding, 1.0F);
  add("residual_scale", config.scales.residual, 1.0F);
  add("logit_scale", config.scales.logits, 1.0F);
  add("logit_cap", config.scales.logit_cap, 0.0F);
  add("zero_point_offset", config.quantisation.zero_point_offset, 1);
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const LayerSpec& layer = config.layers[index];
    if (const auto* attention = std::get_if<AttentionSpec>(&layer.mixer)) {
      add("softmax_scale", attention->softmax_scale, 0.0F);
      add(std::format("layer={} window", index), attention->window, 0);
      add("query_growth", attention->rope_of_queries().growth, 0.0F);
      add("query_period", attention->rope_of_queries().period, 1);
      add("v_from_k_proj", attention->v_from_k_proj, false);
      if (attention->rope != config.nominal.rope) {
        for (const float frequency : attention->rope.frequencies) all.add_as<float>(frequency);
      }
    }
    if (const ExpertsSpec* spec = layer.experts()) {
      all.add(std::format("layer={} experts={} top_k={} intermediate={} renormalise={} shared={}", index, spec->experts,
                          spec->top_k, spec->intermediate, spec->renormalise, spec->shared_intermediate));
    }
  }
}

}  // namespace

std::string of_target(const TargetConfig& config, const TensorFiles* weights) {
  const NominalSizes& nominal = config.nominal;
  Digest all;
  for (const LayerSpec& layer : config.layers)
    all.add_as<uint8_t>(std::visit([](const auto& mixer) { return code_of(mixer); }, layer.mixer));
  for (const float frequency : nominal.rope.frequencies) all.add_as<float>(frequency);
  all.add_as<float>(config.epsilon).add_as<float>(nominal.rope.scale);
  all.add_as<int64_t>(config.vocabulary).add_as<int64_t>(config.hidden).add_as<int64_t>(nominal.intermediate);
  all.add_as<int64_t>(nominal.attention.heads).add_as<int64_t>(nominal.attention.kv_heads);
  all.add_as<int64_t>(nominal.attention.head_dim).add_as<int64_t>(nominal.tied_head ? 1 : 0);
  add_later_values(all, config);
  if (weights != nullptr) all.add(weights->fingerprint());
  return std::format("a {} with the fingerprint {}", config.model_type, all.text());
}

std::string of_drafter(const DrafterConfig& config, const TensorFiles& weights) {
  Digest all;
  all.add(weights.fingerprint());
  for (const DrafterLayerType layer : config.layers)
    all.add_as<uint8_t>(layer.sliding ? 1 : 0).add_as<uint8_t>(layer.causal ? 1 : 0);
  all.add_as<double>(config.rope_theta).add_as<double>(config.epsilon);
  return std::format("a drafter with the fingerprint {}", all.text());
}

std::string of_samples(const Split& samples) {
  Digest all;
  for (const std::vector<SampleView>* side : {&samples.train, &samples.held_out}) {
    for (const SampleView& sample : *side)
      all.add_as<uint64_t>(sample.tokens.size()).add(sample.tokens).add(sample.loss_mask);
  }
  return std::format("{} + {} samples whose tokens have the fingerprint {}", samples.train.size(),
                     samples.held_out.size(), all.text());
}

}  // namespace draftsmith::fingerprint_v1
