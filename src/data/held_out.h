#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/sample.h"

namespace draftsmith {

struct Split {
  std::vector<Sample> train;
  std::vector<Sample> held_out;
};

// Holds out whole conversations: by default one in 32, and at most 64. Drops the samples that have no anchor.
Split split_held_out(std::vector<Sample> samples, std::optional<int64_t> conversations, uint64_t seed);

}  // namespace draftsmith
