#pragma once

#include <vector>

#include "core/arena.h"
#include "model/attention_shape.h"
#include "ops/cached.h"

namespace draftsmith {

// Holds the sequences' state between decode steps. ops/cached.h says how each tensor is used.
struct KvCache {
  struct Size {
    int64_t slots = 0;  // the number of sequence slots
    int64_t pages = 0;
    int64_t ring = 0;  // rows for each sequence in the ring buffers
  };
  // A layer has only the tensors that its mixer uses.
  struct Layer {
    Tensor keys_and_values;
    Tensor conv_history;
    Tensor states;
    Tensor update_log;
  };

  Size size;
  std::vector<Layer> target;
  std::vector<Tensor> proposer;  // see Proposer::cache_widths()

  // Allocates the pages of one attention layer. A row holds [k | v].
  static Tensor alloc_pages(const AttentionShape& shape, DType dtype, const Size& size, Arena& memory) {
    return memory.alloc(dtype, size.pages * ops::kPageRows, 2 * shape.kv_width());
  }
};

// Says where one sequence lies in the KV cache. The target and the proposer use the same page numbers.
struct CachedSequence {
  ops::SequenceSlot sequence_slot;
  std::vector<int32_t> pages;

  int32_t cache_row(int32_t position) const {
    return pages.at(position / ops::kPageRows) * ops::kPageRows + position % ops::kPageRows;
  }
};

}  // namespace draftsmith
