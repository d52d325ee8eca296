#pragma once

#include "data/prefix_tree.h"
#include "model/target/target.h"

namespace draftsmith {

// Cuts the target's pass over a prefix tree into chunks, as in Sarathi (Agrawal et al., 2023, arXiv:2308.16369), so
// that a sublayer's activations do not grow with the length of a sample.
struct ChunkedPrefill {
  int64_t chunk_tokens = 0;
  int64_t max_keys = 0;  // see ForwardPass::prefill()

  // Returns the size of a layer's cache for this many rows, and states at branch points.
  static KvCache::Size cache_size(int64_t rows, int64_t states);
  // Returns passes over the tree's own rows, whose keys and values go to the cache rows of the same numbers. The states
  // of common segments are expected in the cache, where a pass that `keeps_every_state` leaves them.
  std::vector<ForwardPass> passes(Device& device, const PrefixTree& tree, bool keeps_every_state = false) const;
};

// Returns a pass over the batch's documents, which is in chunks only if the batch has more than `chunk_tokens` rows.
Chunks chunks_of(Target& target, const Batch& batch, int64_t chunk_tokens);

}  // namespace draftsmith
