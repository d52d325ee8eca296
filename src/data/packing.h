#pragma once

#include <cstdint>
#include <functional>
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

struct DealtGroup {
  int64_t lane = 0;
  SampleIndices samples;
};

// Shares `chosen` among lanes of nearly equal cost, and packs each. Every lane's first group comes before any second.
std::vector<DealtGroup> deal(std::span<const Sample> samples, SampleIndices chosen, int64_t capacity, int64_t lanes,
                             const std::function<int64_t(int64_t index)>& cost);

}  // namespace draftsmith
