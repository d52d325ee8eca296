#pragma once

#include <cstdint>

namespace draftsmith {

// The learning rate rises linearly, and then follows a cosine decay (Loshchilov and Hutter, 2016, arXiv:1608.03983).
// With a cool-down it stays at its peak instead, and falls linearly at the end (Hägele et al., 2024, arXiv:2405.18392).
struct LearningRateSchedule {
  double warm_up = 0.04;  // Both are shares of the steps.
  double cool_down = 0;

  // `step` counts from 1.
  float rate_at(int64_t step, int64_t steps, double peak) const;
};

}  // namespace draftsmith
