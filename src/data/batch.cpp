#include "data/batch.h"

#include <algorithm>
#include "core/random.h"

namespace draftsmith {

void BatchBounds::include(const BatchBounds& other) {
  for (const auto field : {&BatchBounds::rows, &BatchBounds::documents, &BatchBounds::anchors, &BatchBounds::tree_rows,
                           &BatchBounds::tree_documents, &BatchBounds::common_rows, &BatchBounds::common_segments})
    this->*field = std::max(this->*field, other.*field);
}

void Batch::add(const SampleView& sample, std::span<const int32_t> document_anchors, uint64_t noise_key) {
  for (const int32_t position : document_anchors) anchors.push_back(document_offsets.back() + position);
  tokens.insert(tokens.end(), sample.tokens.begin(), sample.tokens.end());
  loss_mask.insert(loss_mask.end(), sample.loss_mask.begin(), sample.loss_mask.end());
  for (int32_t position = 0; position < std::ssize(sample.tokens); ++position) {
    positions.push_back(position);
    noise_keys.push_back(random_key(noise_key, position));
  }
  samples.push_back(sample.number);
  sources.push_back(sample.source);
  document_offsets.push_back(static_cast<int32_t>(rows()));
}

int32_t Batch::answer_rows_after(int32_t row, int32_t limit) const {
  int32_t count = 0;
  for (int64_t next = row + 1; count < limit && next < rows() && loss_mask[next] != 0 && positions[next] != 0; ++next) {
    ++count;
  }
  return count;
}

std::vector<const Batch*> pointers_to(std::span<const Batch> batches) {
  std::vector<const Batch*> pointers;
  pointers.reserve(batches.size());
  for (const Batch& batch : batches) pointers.push_back(&batch);
  return pointers;
}

void share_prefixes(std::span<Batch> batches, std::shared_ptr<const PrefixTree> common) {
  std::vector<Tokens> documents;
  for (const Batch& batch : batches) {
    const std::vector<int32_t>& offsets = batch.document_offsets;
    for (size_t next = 1; next < offsets.size(); ++next)
      documents.push_back(Tokens(batch.tokens).first(offsets[next]).subspan(offsets[next - 1]));
  }
  std::vector<int32_t> ends;
  const auto tree = std::make_shared<const PrefixTree>(PrefixTree::merge(documents, std::move(common), ends));
  for (auto end = ends.begin(); Batch& batch : batches) {
    batch.tree = tree;
    while (std::ssize(batch.tree_rows) < batch.rows()) append_rows(tree->rows_up_to(*end++), batch.tree_rows);
  }
}

int64_t target_tokens(std::span<const Batch> batches) {
  int64_t tokens = 0;
  for (const PrefixTree* last = nullptr; const Batch& batch : batches) {
    if (!batch.replay.is_first) continue;
    if (!batch.tree) tokens += batch.rows();
    if (batch.tree && batch.tree.get() != last) tokens += std::ssize(batch.tree->tokens);
    last = batch.tree.get();
  }
  return tokens;
}

// All documents but the last have one token, so that one chunk holds as many as any can.
Batch largest_batch(const BatchBounds& bounds, int64_t block_size) {
  Batch batch;
  const auto add = [&](int64_t rows, int64_t anchors) {
    batch.add({std::vector<int32_t>(rows), std::vector<uint8_t>(rows, 1)}, std::vector<int32_t>(anchors));
  };
  while (batch.rows() + 1 < bounds.documents) add(1, 0);
  add(std::max(bounds.rows - batch.rows(), block_size), bounds.anchors);
  return batch;
}

}  // namespace draftsmith
