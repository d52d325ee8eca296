#pragma once

#include <vector>

#include "core/tensor.h"

namespace draftsmith {

// Holds the draft tokens of each sequence in turn and, if they were sampled, the distributions that they came from.
struct Drafts {
  std::vector<int32_t> tokens;  // A negative token means that its logits were not finite.
  std::vector<int32_t> rows;    // by token: its row in the two tensors
  Tensor logits;                // see ops::RejectionSample
  Tensor ids;

  // Takes the tokens from rows that hold one block after another, leaving out each block's anchor.
  static Drafts after_anchors(const std::vector<int32_t>& by_row, int64_t block_size, const Tensor& logits,
                              const Tensor& ids = {}) {
    Drafts drafts{.logits = logits, .ids = ids};
    for (int32_t row = 0; row < std::ssize(by_row); ++row) {
      if (row % block_size == 0) continue;
      drafts.tokens.push_back(by_row[row]);
      drafts.rows.push_back(row);
    }
    return drafts;
  }
  // Takes the tokens from rows that hold every sequence's first token, then every sequence's second, and so on.
  void take_by_step(const std::vector<int32_t>& by_row, int64_t sequences) {
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      for (int64_t row = sequence; row < std::ssize(by_row); row += sequences) {
        tokens.push_back(by_row[row]);
        rows.push_back(static_cast<int32_t>(row));
      }
    }
  }
};

}  // namespace draftsmith
