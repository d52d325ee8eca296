#include "report/outlook.h"

#include <algorithm>
#include <cmath>
#include <format>

namespace draftsmith {

std::string describe_outlook(std::span<const StepMetrics> history) {
  // Smaller changes than this are within the noise of a few dozen held-out conversations.
  constexpr double kNotable = 0.02;
  struct Point {
    int64_t step;
    double length;
  };
  std::vector<Point> points;
  for (const StepMetrics& metrics : history) {
    if (metrics.held_out && std::isfinite(metrics.held_out->loss))
      points.push_back({metrics.step, metrics.held_out->acceptance_length});
  }
  if (points.size() < 2) {
    return "Whether more training would pay is not known, since that takes two validations on held-out data; see "
           "--eval-every and --held-out.";
  }
  const Point last = points.back();
  const Point best = std::ranges::max(points, {}, &Point::length);
  if (best.length > (1 + kNotable) * last.length) {
    return std::format(
        "More training on this data would not pay: the held-out acceptance length peaked at step {} and then fell by "
        "{:.0f}%. More data may.",
        best.step, 100 * (1 - last.length / best.length));
  }
  points.pop_back();
  const Point middle =
      std::ranges::min(points, {}, [&](const Point& point) { return std::abs(2 * point.step - last.step); });
  const double gain = last.length / middle.length - 1;
  const std::string change = std::format("from step {} to step {} the held-out acceptance length changed by {:+.1f}%",
                                         middle.step, last.step, 100 * gain);
  return gain > kNotable
             ? std::format("More training would probably pay: {}. Train a new run with more --epochs, or on more data.",
                           change)
             : std::format("More training on this data would pay little: {}. More data may.", change);
}

}  // namespace draftsmith
