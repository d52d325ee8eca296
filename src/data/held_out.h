#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/sample.h"

namespace draftsmith {

struct Split {
  std::vector<SampleView> train;
  std::vector<SampleView> held_out;
};

// Holds out whole conversations: by default one in 32, and at most 64. Drops the samples that have no anchor.
Split split_held_out(std::vector<SampleView> samples, std::optional<int64_t> conversations, uint64_t seed);

}  // namespace draftsmith
