#pragma once

#include <functional>
#include "data/batch.h"
#include "data/packing.h"

namespace draftsmith {

// Divides the sessions of a step among data shards and micro-batches. With the prefix cache, it also decides which
// micro-batches share one pass of the target.
class MicroBatcher {
 public:
  struct Settings {
    int64_t micro_batch_tokens = 0;
    int64_t data_shards = 1;
    int64_t prefix_cache_tokens = 0;  // the most rows in a tree; 0 turns the prefix cache off
  };

  // The batcher keeps views of `samples` and `sessions`. `common` may be null.
  MicroBatcher(std::span<const SampleView> samples, const SessionIndex& sessions,
               std::shared_ptr<const PrefixTree> common, const Settings& settings);

  // Returns a cache size that holds a whole session, which has about twice the tokens of its longest sample.
  static int64_t full_cache(int64_t longest) { return std::max<int64_t>(65536, 3 * longest); }
  // Returns the next size to try when memory is short, which in the end is 0.
  static int64_t smaller_cache(int64_t tokens) { return tokens >= 8192 ? tokens / 2 : 0; }
  // Returns whether a cache would spare the target enough tokens to pay for its copies.
  static bool gains_from_cache(std::span<const SampleView> samples, const SessionIndex& sessions,
                               int64_t prefix_cache_tokens);
  // Returns the prefixes that are worth keeping from step to step, in a prefix cache of this size.
  static std::shared_ptr<const PrefixTree> common_prefixes(std::span<const SampleView> samples,
                                                           const SessionIndex& sessions, int64_t prefix_cache_tokens);

  // `passes` holds sessions, as StepPacker packs them. A sample costs `drafter_cost` beside the target's tokens.
  std::vector<MicroBatchSamples> divide(const std::vector<SampleIndices>& passes, const Cost& drafter_cost) const;
  // Builds the micro-batches. `add` adds one sample to a batch.
  std::vector<Batch> build(std::span<const MicroBatchSamples> micro_batches,
                           const std::function<void(Batch&, int64_t sample)>& add) const;

  // The bounds leave out the anchors.
  BatchBounds bounds_of(std::span<const MicroBatchSamples> micro_batches) const;
  // Returns bounds for any steps, even those that hold a session several times.
  BatchBounds loosest_bounds() const;

 private:
  // A piece is a session, or a range of its samples.
  using Piece = std::span<const int64_t>;
  struct Rows {
    int32_t alone = 0;           // beyond the common prefixes
    int32_t after_previous = 0;  // beyond those and the sample before it in its session
  };

  int64_t length(int64_t sample) const { return std::ssize(samples_[sample].tokens); }
  int64_t rows_of(Piece piece) const;
  int64_t rows_per_batch() const;
  std::vector<Piece> pieces_that_fit(const std::vector<SampleIndices>& passes) const;

  std::span<const SampleView> samples_;
  const SessionIndex& sessions_;
  std::shared_ptr<const PrefixTree> common_;
  Settings settings_;
  std::vector<Rows> rows_;  // by sample: upper bounds on what it adds to a tree
};

}  // namespace draftsmith
