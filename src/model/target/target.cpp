#include <algorithm>

#include "core/random.h"
#include "model/target/target.h"
#include "ops/norm.h"
#include "ops/rows.h"

namespace draftsmith {

Target::Target(Device& device, TargetConfig config, TargetFormats formats, int64_t resident_layers)
    : device_(device), config_(std::move(config)), formats_(std::move(formats)) {
  memory_ = device.allocate_for(
      [&](Arena& memory) { weights_ = TargetWeights::allocate_in(config_, resident_layers, formats_, memory); });
}

void Target::randomise(uint64_t seed) {
  randomise_weights(device_, weights_.table, random_key(seed, RandomStream::kBenchmark));
}

Tensor Target::forward(const std::vector<int32_t>& tokens, const Chunks& chunks, const FeatureOutput& output) {
  DS_CHECK(output.spec.layers_needed(std::ssize(config_.layers)) <= resident_layers());
  const Tensor x = embedding_and_head().embed(device_, tokens);
  if (config_.scales.embedding != 1) device_.run(ops::Scale{x, config_.scales.embedding});
  run_layers(*this, {0, resident_layers()}, x, chunks, output);
  if (output.spec.final_states) final_norm(x, output.features.col_range(std::ssize(output.spec.taps) * x.cols, x.cols));
  return x;
}

void Target::run_layers(LayerStore& store, LayerRange range, const Tensor& x, const Chunks& chunks,
                        const FeatureOutput& output) {
  const Arena::Scope pass_scope(device_.arena());
  std::vector<LayerContext> contexts;
  contexts.reserve(chunks.passes.size());
  for (const ForwardPass& pass : chunks.passes)
    contexts.push_back(
        {device_, pass, config_.epsilon, config_.scales.residual, make_rope_tables(pass), router_logits_});
  const std::vector<int64_t>& taps = output.spec.taps;
  for (int64_t index = range.first; index < range.end; ++index) {
    const Arena::Scope layer_scope(device_.arena());
    const TargetLayer& layer = store.layer(index);
    const KvCache::Layer cache = chunks.cache_of(index);
    for (int64_t first_row = 0; LayerContext& context : contexts) {
      context.cache = cache;
      for (const Sublayer* sublayer : {layer.mixer.get(), layer.mlp.get()}) {
        const Arena::Scope sublayer_scope(device_.arena());
        sublayer->forward(x.row_range(first_row, context.pass.rows()), context);
      }
      first_row += context.pass.rows();
    }
    if (const int64_t tap = std::ranges::find(taps, index) - taps.begin(); tap < std::ssize(taps))
      device_.run(ops::GatherRows{.table = x, .out = output.features.col_range(tap * x.cols, x.cols)});
  }
}

void Target::final_norm(const Tensor& x, const Tensor& states) {
  device_.run(ops::RmsNorm{.x = x, .weight = weights_.final_norm, .epsilon = config_.epsilon, .out = states});
}

std::vector<LayerContext::RopeTable> Target::make_rope_tables(const ForwardPass& pass) const {
  std::vector<LayerContext::RopeTable> tables;
  for (const LayerSpec& layer : config_.layers) {
    const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    const auto is_its_own = [&](const LayerContext::RopeTable& made) { return *made.rope == attention->rope; };
    if (attention != nullptr && std::ranges::none_of(tables, is_its_own))
      tables.push_back({&attention->rope, attention->rope.table(device_, pass.positions)});
  }
  return tables;
}

KvCache::Layer Target::allocate_cache(int64_t layer, const KvCache::Size& size, Arena& memory) const {
  return std::visit([&](const auto& mixer) { return mixer.allocate_cache(formats_.activations, size, memory); },
                    config_.layers[layer].mixer);
}

std::vector<KvCache::Layer> Target::allocate_cache(const KvCache::Size& size, Arena& memory) const {
  std::vector<KvCache::Layer> layers(resident_layers());
  for (int64_t layer = 0; layer < resident_layers(); ++layer) layers[layer] = allocate_cache(layer, size, memory);
  return layers;
}

}  // namespace draftsmith
