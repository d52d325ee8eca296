#pragma once

#include <filesystem>

#include "model/drafter/weights.h"
#include "model/proposer.h"

namespace draftsmith {

// Runs a drafter as a server does. It has no master weights and no backward pass, and its context is in the KV cache.
class ServedDrafter final : public Proposer {
 public:
  ServedDrafter(Device& device, DrafterConfig config, DType dtype);
  static MakeProposer maker(const DrafterConfig& config);

  void load(const std::filesystem::path& folder, Log& log);
  void randomise(uint64_t seed);

  FeatureSpec features() const override { return {config_.taps}; }
  std::vector<int64_t> cache_widths() const override {
    return std::vector<int64_t>(config_.layers.size(), 2 * config_.attention.kv_width());
  }
  int32_t max_draft_tokens() const override { return config_.draft_tokens(); }
  void add_context(const Context& context) override;
  // If `count` is below the trained number of draft tokens, the block shrinks, as in vLLM, SGLang and llama.cpp.
  Drafts propose(const Request& request) override;

 private:
  Tensor upload_spans(const ForwardPass& pass, DrafterLayerType type, int64_t block_size);

  Device& device_;
  DrafterConfig config_;
  Memory matrix_memory_;
  Memory norm_memory_;
  DrafterWeights weights_;
};

}  // namespace draftsmith
