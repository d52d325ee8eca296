#pragma once

#include "data/batch.h"
#include "extract/shard_plan.h"

namespace draftsmith {

// Plans extraction with the prefix cache. Shards hold their samples in order, so the samples that share a tree are a
// window of consecutive ones.
class PrefixWindows {
 public:
  // With `prefix_cache_tokens` at 0, nothing is shared. `all` holds every sample, since that decides the common
  // prefixes.
  PrefixWindows(SampleRun all, int64_t prefix_cache_tokens);

  // Takes a window from the start of `samples`, and returns its batches of at most `tokens` rows or of one sample.
  std::vector<Batch> take(SampleRun& samples, int64_t tokens) const;
  // Returns the bounds on the trees, wherever in the samples a shard starts.
  const BatchBounds& bounds() const { return bounds_; }

 private:
  // Returns the most rows that a sample adds to a tree.
  int64_t rows_of(const SampleView& sample) const;

  int64_t capacity_;
  std::shared_ptr<const PrefixTree> common_;
  BatchBounds bounds_;
};

}  // namespace draftsmith
