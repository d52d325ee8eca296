#include <algorithm>
#include <format>

#include "model/target/weights.h"

namespace draftsmith {
namespace {

WeightBuilder::Settings builder_settings(const TargetConfig& config, const TargetFormats& formats) {
  return {formats.activations, formats.projections, config.hidden, config.norm_offset};
}

}  // namespace

TargetFormats TargetFormats::of(const Precision& precision) {
  const ops::WeightFormat& format = precision.target_format();
  return {precision.activations, [&format](const std::string&) -> const ops::WeightFormat& { return format; }};
}

TargetLayer TargetLayer::allocate_in(const TargetConfig& config, int64_t index, const TargetFormats& formats,
                                     Arena& memory, WeightTable& table) {
  WeightBuilder builder(builder_settings(config, formats), memory, table, std::format("layers.{}.", index));
  const auto allocate = [&](const auto& spec) { return spec.allocate(builder); };
  const LayerSpec& spec = config.layers.at(index);
  return {std::visit(allocate, spec.mixer), std::visit(allocate, spec.mlp)};
}

TargetWeights TargetWeights::allocate_in(const TargetConfig& config, int64_t layer_count, const TargetFormats& formats,
                                         Arena& memory, const Elsewhere& elsewhere) {
  TargetWeights weights;
  WeightBuilder builder(builder_settings(config, formats), memory, weights.table);
  const Tensor embedding = WeightBuilder(builder_settings(config, formats),
                                         elsewhere.embedding != nullptr ? *elsewhere.embedding : memory, weights.table)
                               .unquantised({{kEmbeddingName, config.vocabulary}});
  weights.layer_starts = {std::ssize(weights.table)};
  for (int64_t index = 0; index < layer_count; ++index) {
    Arena nowhere = Arena::counting();
    weights.layers.push_back(TargetLayer::allocate_in(
        config, index, formats, std::ranges::count(elsewhere.layers, index) > 0 ? nowhere : memory, weights.table));
    weights.layer_starts.push_back(std::ssize(weights.table));
  }
  weights.embedding_and_head = {embedding,
                                config.tied_head ? embedding : builder.unquantised({{kHeadName, config.vocabulary}}),
                                config.scales.logit_cap};
  // The logit scale goes into the final norm and not into the LM head, which the drafter borrows.
  weights.final_norm = builder.norm("norm", config.hidden, config.scales.logits);
  return weights;
}

}  // namespace draftsmith
