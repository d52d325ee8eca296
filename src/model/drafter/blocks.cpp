#include "model/drafter/blocks.h"

#include <algorithm>
#include <cmath>

namespace draftsmith {

Blocks Blocks::build(const Batch& batch, std::span<const int32_t> anchors, const DrafterConfig& config) {
  const auto size = static_cast<int32_t>(config.block_size);
  Blocks blocks{.key_positions = batch.positions};
  for (const int32_t anchor : anchors) {
    const int32_t labelled = batch.answer_rows_after(anchor, config.draft_tokens());
    for (int32_t position = 0; position < size; ++position) {
      const int32_t ahead = position + 1 - config.first_drafting_row();
      const bool has_label = ahead >= 1 && ahead <= labelled;
      blocks.label_of_row.push_back(has_label ? static_cast<int32_t>(blocks.labels.size()) : -1);
      if (has_label) {
        blocks.labelled_rows.push_back(static_cast<int32_t>(blocks.tokens.size()));
        blocks.labels.push_back(batch.tokens[anchor + ahead]);
        blocks.previous_rows.push_back(anchor + ahead - 1);
        blocks.previous_tokens.push_back(batch.tokens[anchor + ahead - 1]);
        blocks.label_weights.push_back(position_weight(ahead, config.tokens_per_pass()));
      }
      blocks.tokens.push_back(position == 0 ? batch.tokens[anchor] : static_cast<int32_t>(config.mask_token));
      blocks.key_positions.push_back(batch.positions[anchor] + position);
    }
    blocks.label_offsets.push_back(static_cast<int32_t>(blocks.labels.size()));
  }
  return blocks;
}

std::vector<ops::KeySpans> block_spans(const Batch& batch, std::span<const int32_t> anchors,
                                       const DrafterConfig& config, DrafterLayerType type) {
  const auto size = static_cast<int32_t>(config.block_size);
  const auto reach = static_cast<int32_t>(type.sliding ? config.window - 1 : batch.rows() + size);
  std::vector<ops::KeySpans> spans;
  auto block = static_cast<int32_t>(batch.rows());
  for (const int32_t anchor : anchors) {
    const int32_t document = anchor - batch.positions[anchor];
    for (int32_t position = 0; position < size; ++position) {
      spans.push_back({.context_begin = std::clamp(anchor + position - reach, document, anchor),
                       .context_end = anchor,
                       .block_begin = block + std::max(0, position - reach),
                       .block_end = block + std::min(size, position + 1 + (type.causal ? 0 : reach))});
    }
    block += size;
  }
  return spans;
}

float position_weight(int64_t position, int64_t block_size) {
  // This formula fits the paper's values: γ is 4, 5 and 7 for blocks of 8, 10 and 16.
  const auto size = static_cast<float>(block_size);
  const float gamma = std::min(size / 2, (size + 5) / 3);
  return std::exp(-static_cast<float>(position - 1) / gamma);
}

double total_label_weight(const Batch& batch, int64_t block_size) {
  double total = 0;
  for (const int32_t anchor : batch.anchors) {
    const int32_t labelled = batch.answer_rows_after(anchor, static_cast<int32_t>(block_size) - 1);
    for (int32_t position = 1; position <= labelled; ++position) total += position_weight(position, block_size);
  }
  return total;
}

}  // namespace draftsmith
