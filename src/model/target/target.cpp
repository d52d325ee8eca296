#include <algorithm>
#include <format>

#include "core/random.h"
#include "core/stopwatch.h"
#include "model/target/target.h"
#include "ops/norm.h"
#include "ops/rows.h"

namespace draftsmith {
namespace {

// The streamed layers are evenly spread, so that the resident ones between them help to hide each transfer.
std::vector<int64_t> spread_layers(int64_t count, int64_t layers) {
  std::vector<int64_t> indices(std::min(count, layers));
  for (int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = (i + 1) * layers / std::ssize(indices) - 1;
  return indices;
}

}  // namespace

Target::Target(Device& device, TargetConfig config, TargetFormats formats, int64_t held_layers, const HostWeights& host)
    : device_(device),
      config_(std::move(config)),
      formats_(std::move(formats)),
      streamed_(device, config_, formats_, spread_layers(host.offload.layers, held_layers), host.checkpoint) {
  if (host.offload.embedding)
    host_embedding_bytes_ =
        round_up(config_.vocabulary * config_.hidden * size_of(formats_.activations), Arena::kAlignment);
  if (host_bytes() > 0)
    host_ = host.allocate ? host.allocate(host_bytes()) : HostBlock{device.allocate_host(host_bytes())};
  streamed_.keep_in(host_.memory.get() + host_embedding_bytes_);
  memory_ = device.allocate_for([&](Arena& memory) {
    Arena on_host(host_.memory.get(), host_embedding_bytes_);
    weights_ = TargetWeights::allocate_in(
        config_, held_layers, formats_, memory,
        {host.offload.embedding ? &on_host : nullptr, spread_layers(host.offload.layers, held_layers)});
  });
}

void Target::fill_weights(const std::function<void(const WeightTable&, int64_t first)>& fill, Log* log) {
  const Stopwatch watch;
  const std::vector<int64_t>& starts = weights_.layer_starts;
  int64_t first = host_embedding_bytes_ > 0 && !host_.is_filled_here ? starts.front() : 0;
  const auto fill_up_to = [&](int64_t end) {
    if (end > first) fill({weights_.table.begin() + first, weights_.table.begin() + end}, first);
  };
  for (int64_t index = 0; index < held_layers(); ++index) {
    if (!streamed_.holds(index)) continue;
    if (log != nullptr)
      log->progress(std::format("loading weights: layer {} of {}", index + 1, held_layers()),
                    Log::Extent::after(watch.seconds(), index, held_layers()));
    fill_up_to(starts[index]);
    if (host_.is_filled_here) streamed_.fill(index, [&](const WeightTable& table) { fill(table, starts[index]); });
    first = starts[index + 1];
  }
  fill_up_to(std::ssize(weights_.table));
}

void Target::load(const TargetCheckpoint& checkpoint, Log& log) {
  fill_weights([&](const WeightTable& table, int64_t) { checkpoint.load(device_, table, log); }, &log);
}

// A weight's key follows from its place in the whole table, so that it is the same wherever the weight lives.
void Target::randomise(uint64_t seed) {
  fill_weights(
      [&](const WeightTable& table, int64_t first) {
        uint64_t key = random_key(seed, RandomStream::kBenchmark);
        for (int64_t part = 0; part < first; ++part) key = mix(key);
        randomise_weights(device_, table, key);
      },
      nullptr);
}

Tensor Target::embed(const std::vector<int32_t>& tokens) {
  const Tensor x = embedding_and_head().embed(device_, tokens);
  if (config_.scales.embedding != 1) device_.run(ops::Scale{x, config_.scales.embedding});
  return x;
}

void Target::forward(std::span<const Input> inputs) {
  run_layers(*this, {0, held_layers()}, inputs);
  for (const auto& [x, chunks, output] : inputs) {
    DS_CHECK(output.spec.layers_needed(std::ssize(config_.layers)) <= held_layers());
    if (output.spec.final_states)
      final_norm(x, output.features.col_range(std::ssize(output.spec.taps) * x.cols, x.cols));
  }
}

Tensor Target::forward(const std::vector<int32_t>& tokens, Chunks chunks, const FeatureOutput& output) {
  const Input input{embed(tokens), std::move(chunks), output};
  forward({&input, 1});
  return input.x;
}

void Target::run_layers(LayerStore& store, LayerRange range, std::span<const Input> inputs) {
  const Arena::Scope pass_scope(device_.arena());
  std::vector<std::vector<LayerContext>> contexts(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const ForwardPass& pass : inputs[i].chunks.passes)
      contexts[i].push_back(
          {device_, pass, config_.epsilon, config_.scales.residual, make_rope_tables(pass), router_logits_});
  }
  for (int64_t index = range.first; index < range.end; ++index) {
    const Arena::Scope layer_scope(device_.arena());
    const TargetLayer& layer = store.layer(index);
    for (size_t i = 0; i < inputs.size(); ++i) run_layer(layer, index, inputs[i], contexts[i]);
  }
}

void Target::run_layer(const TargetLayer& layer, int64_t index, const Input& input, std::span<LayerContext> contexts) {
  const auto& [x, chunks, output] = input;
  const Arena::Scope cache_scope(device_.arena());
  const KvCache::Layer cache = chunks.cache_of(index);
  for (int64_t first_row = 0; LayerContext& context : contexts) {
    context.cache = cache;
    for (const Sublayer* sublayer : {layer.mixer.get(), layer.mlp.get()}) {
      const Arena::Scope sublayer_scope(device_.arena());
      sublayer->forward(x.row_range(first_row, context.pass.rows()), context);
    }
    first_row += context.pass.rows();
  }
  const std::vector<int64_t>& taps = output.spec.taps;
  if (const int64_t tap = std::ranges::find(taps, index) - taps.begin(); tap < std::ssize(taps))
    device_.run(ops::GatherRows{.table = x, .out = output.features.col_range(tap * x.cols, x.cols)});
}

void Target::final_norm(const Tensor& x, const Tensor& states) {
  device_.run(ops::RmsNorm{.x = x, .weight = weights_.final_norm, .epsilon = config_.epsilon, .out = states});
}

std::vector<LayerContext::RopeTable> Target::make_rope_tables(const ForwardPass& pass) const {
  std::vector<LayerContext::RopeTable> tables;
  for (const LayerSpec& layer : config_.layers) {
    const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention == nullptr) continue;
    for (const Rope* rope : {&attention->rope, &attention->rope_of_queries()}) {
      if (std::ranges::none_of(tables, [&](const LayerContext::RopeTable& made) { return *made.rope == *rope; }))
        tables.push_back({rope, rope->table(device_, pass.positions)});
    }
  }
  return tables;
}

KvCache::Layer Target::allocate_cache(int64_t layer, const KvCache::Size& size, Arena& memory) const {
  return std::visit([&](const auto& mixer) { return mixer.allocate_cache(formats_.activations, size, memory); },
                    config_.layers[layer].mixer);
}

std::vector<KvCache::Layer> Target::allocate_cache(const KvCache::Size& size, Arena& memory) const {
  std::vector<KvCache::Layer> layers(held_layers());
  for (int64_t layer = 0; layer < held_layers(); ++layer) layers[layer] = allocate_cache(layer, size, memory);
  return layers;
}

}  // namespace draftsmith
