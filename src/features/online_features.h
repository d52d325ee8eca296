#pragma once

#include <optional>
#include "features/feature_source.h"
#include "features/prefix_cache.h"

namespace draftsmith {

// Computes features by running the target on this device.
class OnlineFeatures final : public FeatureSource {
 public:
  // The target reads at most `chunk_tokens` rows at a time. A prefix cache is allocated if the bounds have trees.
  OnlineFeatures(Target& target, FeatureSpec spec, int64_t chunk_tokens = INT32_MAX, const BatchBounds& bounds = {})
      : target_(target), spec_(std::move(spec)), chunk_tokens_(chunk_tokens) {
    if (bounds.tree_rows > 0) prefix_cache_.emplace(target, spec_, chunk_tokens, bounds);
  }

  void compute_features(const Batch& batch, const Tensor& features) override {
    if (batch.tree) return prefix_cache_.value().compute_features(batch, features);
    if (prefix_cache_ && target_.device().in_dry_run()) prefix_cache_->run_largest_trees();
    const Arena::Scope scope(target_.device().arena());
    target_.forward(batch.tokens, chunks_of(target_, batch, chunk_tokens_), {spec_, features});
  }
  int64_t feature_width() const override { return spec_.states() * target_.config().hidden; }

 private:
  Target& target_;
  FeatureSpec spec_;
  int64_t chunk_tokens_;
  std::optional<PrefixCache> prefix_cache_;
};

}  // namespace draftsmith
