#include "features/online_features.h"

#include "ops/rows.h"

namespace draftsmith {

OnlineFeatures::OnlineFeatures(Target& target, FeatureSpec spec, int64_t chunk_tokens, const BatchBounds& bounds,
                               int64_t batches_ahead)
    : target_(target), spec_(std::move(spec)), chunk_tokens_(chunk_tokens) {
  if (bounds.tree_rows > 0) {
    prefix_cache_.emplace(target, spec_, chunk_tokens, bounds);
  } else if (batches_ahead > 0) {
    buffers_.resize(batches_ahead);
    memory_ = target.device().allocate_for([&](Arena& memory) {
      for (Tensor& buffer : buffers_) buffer = memory.alloc(target.formats().activations, bounds.rows, feature_width());
    });
  }
}

void OnlineFeatures::expect(std::span<const Batch* const> batches) {
  computed_.clear();
  expected_.assign(batches.begin(), target_.device().in_dry_run() ? batches.begin() : batches.end());
}

std::vector<const Batch*> OnlineFeatures::take_following(const Batch& batch) {
  if (target_.device().in_dry_run()) return {buffers_.size(), &batch};
  std::vector<const Batch*> following;
  if (expected_.empty() || expected_.front() != &batch) return following;
  for (expected_.pop_front(); !expected_.empty() && following.size() < buffers_.size(); expected_.pop_front())
    following.push_back(expected_.front());
  return following;
}

void OnlineFeatures::compute_features(const Batch& batch, const Tensor& features) {
  Device& device = target_.device();
  if (batch.tree) return prefix_cache_.value().compute_features(batch, features);
  if (prefix_cache_ && device.in_dry_run()) prefix_cache_->run_largest_trees();
  if (const auto computed = computed_.extract(&batch))
    return device.run(ops::GatherRows{.table = computed.mapped(), .out = features});

  const Arena::Scope scope(device.arena());
  std::vector<Target::Input> inputs;
  const auto add = [&](const Batch& one, const Tensor& out) {
    inputs.push_back({target_.embed(one.tokens), chunks_of(target_, one, chunk_tokens_), {spec_, out}});
  };
  add(batch, features);
  for (auto buffer = buffers_.begin(); const Batch* following : take_following(batch)) {
    add(*following, buffer++->row_range(0, following->rows()));
    if (!device.in_dry_run()) computed_[following] = inputs.back().output.features;
  }
  target_.forward(inputs);
}

}  // namespace draftsmith
