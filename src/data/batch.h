#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/prefix_tree.h"
#include "data/sample.h"

namespace draftsmith {

// Holds upper bounds on a micro-batch, from which memory is sized.
struct BatchBounds {
  int64_t rows = 0;
  int64_t documents = 0;
  int64_t anchors = 0;
  // The rest are 0 without the prefix cache. A tree's rows leave out those of the common prefixes.
  int64_t tree_rows = 0;
  int64_t tree_documents = 0;
  int64_t common_rows = 0;
  int64_t common_segments = 0;

  void include(const BatchBounds& other);
};

// Documents packed end to end, one row per token, with no padding.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;  // restart at each document
  std::vector<uint8_t> loss_mask;
  std::vector<uint64_t> noise_keys;
  std::vector<int32_t> document_offsets{0};
  std::vector<int64_t> samples;  // each document's number in the token cache
  std::vector<int32_t> sources;  // by document
  std::vector<int32_t> anchors;  // rows, ascending
  int64_t data_shard = 0;        // of n ranks in the same role, rank data_shard % n takes the batch

  // With replay, the same documents come again in later steps, as a batch with the same id.
  struct Replay {
    std::pair<int64_t, int64_t> id;
    bool is_first = true;
    bool is_last = true;
  };
  Replay replay;

  // With the prefix cache, the target reads this tree instead of the documents. Consecutive batches may share a tree.
  std::shared_ptr<const PrefixTree> tree;
  std::vector<int32_t> tree_rows;  // by row

  int64_t rows() const { return std::ssize(tokens); }

  // `document_anchors` are ascending positions within the sample.
  void add(const SampleView& sample, std::span<const int32_t> document_anchors, uint64_t noise_key = 0);
  // Counts the rows that follow `row` within the same answer and document, up to `limit`.
  int32_t answer_rows_after(int32_t row, int32_t limit) const;
};

std::vector<const Batch*> pointers_to(std::span<const Batch> batches);
// Gives the batches one tree of all their documents, which extends `common` if that is not null.
void share_prefixes(std::span<Batch> batches, std::shared_ptr<const PrefixTree> common);
// Returns the tokens that the target reads for the batches, without the common prefixes. It does not read a replayed
// batch.
int64_t target_tokens(std::span<const Batch> batches);
// Returns a batch that needs at least as much memory as any batch within `bounds`. It is valid only in a dry run.
Batch largest_batch(const BatchBounds& bounds, int64_t block_size);

}  // namespace draftsmith
