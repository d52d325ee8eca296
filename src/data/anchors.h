#pragma once

#include <cstdint>
#include <vector>

#include "data/sample.h"

namespace draftsmith {

// The positions where a block can start: that token and the next are supervised.
std::vector<int32_t> anchor_candidates(const SampleView& sample);

// `rate` anchors a supervised token, at least one, as far as there are candidates.
int64_t anchor_count(const SampleView& sample, double rate);

// Without replacement, ascending.
std::vector<int32_t> draw_anchors(const SampleView& sample, double rate, uint64_t key);

}  // namespace draftsmith
