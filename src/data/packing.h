#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/sample.h"

// A document is never split, so one that is longer than the capacity stands alone.
namespace draftsmith {

using SampleIndices = std::vector<int64_t>;

// Cuts `order` into groups of at most `capacity` tokens, looking a little ahead for documents that fill each gap.
std::vector<SampleIndices> pack_in_order(std::span<const Sample> samples, SampleIndices order, int64_t capacity);

// Deals `chosen` into as few groups as first-fit-decreasing finds.
std::vector<SampleIndices> pack_tightly(std::span<const Sample> samples, SampleIndices chosen, int64_t capacity);

}  // namespace draftsmith
