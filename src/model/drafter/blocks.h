#pragma once

#include <span>
#include <vector>

#include "data/batch.h"
#include "model/drafter/config.h"
#include "ops/attention.h"

namespace draftsmith {

// Holds the drafter's input rows for some of a batch's anchors. As in DFlash (Chen et al., 2026, arXiv:2602.06036),
// each anchor starts a block of block_size rows. The attention keys are the batch's rows (the context), followed by the
// block rows.
struct Blocks {
  std::vector<int32_t> tokens;         // by block row: the anchor's token, then mask tokens
  std::vector<int32_t> key_positions;  // by key: its position in the document
  std::vector<int32_t> label_of_row;   // by block row: an index into the next five vectors, or −1
  std::vector<int32_t> labelled_rows;
  std::vector<int32_t> labels;
  std::vector<float> label_weights;
  std::vector<int32_t> previous_rows;  // the batch row at which the target predicts the label
  std::vector<int32_t> previous_tokens;
  std::vector<int32_t> label_offsets{0};  // the index of each block's first label, then the number of labels

  static Blocks build(const Batch& batch, std::span<const int32_t> anchors, const DrafterConfig& config);
};

// Returns the keys that each block row attends to.
std::vector<ops::KeySpans> block_spans(const Batch& batch, std::span<const int32_t> anchors,
                                       const DrafterConfig& config, DrafterLayerType type);

// Returns a block position's loss weight, exp(−(position − 1) / γ), as in DFlash (Chen et al., 2026, arXiv:2602.06036).
// The weight decays because a draft token is accepted only if all earlier ones in its block are.
// `position` counts the draft tokens from 1, and `block_size` is DrafterConfig::tokens_per_pass().
float position_weight(int64_t position, int64_t block_size);
// Returns the sum of position_weight() over all the labels of a batch.
double total_label_weight(const Batch& batch, int64_t block_size);

}  // namespace draftsmith
