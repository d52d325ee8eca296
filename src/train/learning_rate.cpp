#include "train/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace draftsmith {

float LearningRateSchedule::rate_at(int64_t step, int64_t steps, double peak) const {
  const auto all = static_cast<double>(steps);
  const auto now = static_cast<double>(step);
  const double rising = std::round(warm_up * all);
  if (now <= rising) return static_cast<float>(peak * now / rising);
  if (cool_down > 0) {
    const double falling = std::min(std::ceil(cool_down * all), all - rising);
    return static_cast<float>(peak * std::min(1.0, (all - now + 1) / falling));
  }
  const double progress = (now - 1 - rising) / (all - rising);
  return static_cast<float>(peak * (1 + std::cos(std::numbers::pi * progress)) / 2);
}

}  // namespace draftsmith
