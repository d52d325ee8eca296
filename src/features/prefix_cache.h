#pragma once

#include "data/batch.h"
#include "model/target/chunked_prefill.h"

namespace draftsmith {

// Runs the target on prefix trees, so that it reads each shared token once. It keeps the common prefixes for good, and
// the features of the latest tree for all its batches. The common prefixes are read in a pass of their own, so no
// result depends on what was read before.
class PrefixCache {
 public:
  PrefixCache(Target& target, FeatureSpec spec, int64_t chunk_tokens, const BatchBounds& bounds);

  // Fills the features of a batch that has a tree.
  void compute_features(const Batch& batch, const Tensor& features);
  // Runs trees that need as much memory as any within the bounds. This is for dry runs only.
  void run_largest_trees();

 private:
  void read_common(const PrefixTree& common);
  void read_tree(const PrefixTree& tree);

  Target& target_;
  FeatureSpec spec_;
  BatchBounds bounds_;
  ChunkedPrefill prefill_;
  Memory memory_;
  std::vector<KvCache::Layer> common_layers_;
  Tensor features_;  // by row of a tree, the common rows first
  std::shared_ptr<const PrefixTree> common_;
  std::shared_ptr<const PrefixTree> tree_;
};

}  // namespace draftsmith
