#pragma once

#include <vector>

#include <functional>
#include "model/feature_spec.h"
#include "model/offload.h"
#include "model/target/streamed_layers.h"

namespace draftsmith {

// Says where a forward pass writes the hidden states that a drafter reads.
struct FeatureOutput {
  FeatureSpec spec;
  Tensor features;  // [rows, spec.states() · hidden]
};

// Holds a forward pass in chunks of rows. Each layer runs on all chunks before the next layer starts, so only one layer
// at a time needs a KV cache.
struct Chunks {
  std::vector<ForwardPass> passes;
  // Returns a layer's cache. It may take that from the arena, whose scope then ends with the layer.
  std::function<KvCache::Layer(int64_t layer)> cache_of;

  static Chunks of(const ForwardPass& pass) {
    return {{pass},
            [cache = pass.cache](int64_t layer) { return cache != nullptr ? cache->target[layer] : KvCache::Layer{}; }};
  }
};

// Runs the frozen target model. It is also the LayerStore of the layers that it holds, resident or streamed.
class Target final : public LayerStore {
 public:
  struct LayerRange {
    int64_t first = 0;
    int64_t end = 0;
  };

  // Holds one batch on its way through the layers.
  struct Input {
    Tensor x;  // the residual stream
    Chunks chunks;
    FeatureOutput output;
  };
  // Says which weights are in the host's memory.
  struct HostWeights {
    Offload offload;
    // The layers keep this checkpoint's packed weights packed, so load() must be given the same one.
    const TargetCheckpoint* checkpoint;
    std::function<HostBlock(int64_t bytes)> allocate;  // optional
  };

  // Allocates the weights, which load() or randomise() then fills. It holds only the first `held_layers`.
  Target(Device& device, TargetConfig config, TargetFormats formats, int64_t held_layers,
         const HostWeights& host = {{}, nullptr, {}});
  // Keeps the layers that `features` need.
  Target(Device& device, const TargetConfig& config, const Precision& precision, const FeatureSpec& features)
      : Target(device, config, TargetFormats::of(precision), features.layers_needed(std::ssize(config.layers))) {}
  // Keeps the whole model.
  Target(Device& device, const TargetConfig& config, const Precision& precision)
      : Target(device, config, TargetFormats::of(precision), std::ssize(config.layers)) {}

  void load(const TargetCheckpoint& checkpoint, Log& log);
  void randomise(uint64_t seed);

  // Routes each token by its row of `logits`, F32 [rows, experts], in every layer. The routers still run. Benchmarks
  // call this, since random routers can collapse onto a few experts.
  void impose_routing(const Tensor& logits) { router_logits_ = logits; }

  Device& device() const { return device_; }
  const TargetConfig& config() const { return config_; }
  const TargetFormats& formats() const { return formats_; }
  const EmbeddingAndHead& embedding_and_head() const { return weights_.embedding_and_head; }
  int64_t held_layers() const { return std::ssize(weights_.layers); }
  int64_t host_bytes() const { return host_embedding_bytes_ + streamed_bytes(); }
  int64_t streamed_bytes() const { return streamed_.host_bytes(); }
  const TargetLayer& layer(int64_t index) override {
    return streamed_.holds(index) ? streamed_.layer(index) : weights_.layers.at(index);
  }

  // Returns the residual stream before the first layer, in the arena.
  Tensor embed(const std::vector<int32_t>& tokens);
  // Runs the held layers. Each runs on all the inputs before the next starts, so that it is streamed only once.
  void forward(std::span<const Input> inputs);
  // Embeds the tokens and runs the held layers. Returns the residual stream, in the arena.
  Tensor forward(const std::vector<int32_t>& tokens, Chunks chunks, const FeatureOutput& output = {});
  Tensor forward(const std::vector<int32_t>& tokens, const ForwardPass& pass, const FeatureOutput& output = {}) {
    return forward(tokens, Chunks::of(pass), output);
  }
  // Runs a range of layers on the residual streams, in place, and writes the taps that lie in that range.
  void run_layers(LayerStore& store, LayerRange range, std::span<const Input> inputs);
  // Writes the states that the LM head reads, given the residual stream after the last layer.
  void final_norm(const Tensor& x, const Tensor& states);

  KvCache::Layer allocate_cache(int64_t layer, const KvCache::Size& size, Arena& memory) const;
  // Allocates a cache for each held layer.
  std::vector<KvCache::Layer> allocate_cache(const KvCache::Size& size, Arena& memory) const;

 private:
  std::vector<LayerContext::RopeTable> make_rope_tables(const ForwardPass& pass) const;
  void run_layer(const TargetLayer& layer, int64_t index, const Input& input, std::span<LayerContext> contexts);
  // Calls `fill` for all the weights that this process must fill, with the number in the table of the first of them.
  void fill_weights(const std::function<void(const WeightTable&, int64_t first)>& fill, Log* log);

  Device& device_;
  TargetConfig config_;
  TargetFormats formats_;
  HostBlock host_;
  int64_t host_embedding_bytes_ = 0;
  StreamedLayers streamed_;
  TargetWeights weights_;
  Memory memory_;
  Tensor router_logits_;
};

}  // namespace draftsmith
