#pragma once

#include <deque>
#include <map>
#include <optional>

#include "features/feature_source.h"
#include "features/prefix_cache.h"

namespace draftsmith {

// Computes features by running the target on this device.
class OnlineFeatures final : public FeatureSource {
 public:
  // The target reads at most `chunk_tokens` rows at a time. A prefix cache is allocated if the bounds have trees.
  // Otherwise the target may run `batches_ahead` expected batches along with the one that is asked for.
  OnlineFeatures(Target& target, FeatureSpec spec, int64_t chunk_tokens = INT32_MAX, const BatchBounds& bounds = {},
                 int64_t batches_ahead = 0);

  void expect(std::span<const Batch* const> batches) override;
  void compute_features(const Batch& batch, const Tensor& features) override;
  int64_t feature_width() const override { return spec_.states() * target_.config().hidden; }

 private:
  // Returns the batches to run along with this one.
  std::vector<const Batch*> take_following(const Batch& batch);

  Target& target_;
  FeatureSpec spec_;
  int64_t chunk_tokens_;
  std::optional<PrefixCache> prefix_cache_;
  Memory memory_;
  std::vector<Tensor> buffers_;  // one for each batch ahead
  std::deque<const Batch*> expected_;
  std::map<const Batch*, Tensor> computed_;
};

}  // namespace draftsmith
