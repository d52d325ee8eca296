#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/sample.h"

namespace draftsmith {

struct Split {
  std::vector<SampleView> train;
  std::vector<SampleView> held_out;
  int64_t left_out = 0;  // the samples that are not trained on because their conversation is held out elsewhere
};

// Holds out whole conversations: by default one in 32, and at most 64. Drops the samples that have no anchor. With
// `from_each_source`, the sources give their conversations in turn, each up to half of its own.
Split split_held_out(std::vector<SampleView> samples, std::optional<int64_t> conversations, uint64_t seed,
                     bool from_each_source = false);
// Holds out the sources from `first_held_out` on. Drops the samples that have no anchor.
Split split_at_source(std::vector<SampleView> samples, int32_t first_held_out);

}  // namespace draftsmith
