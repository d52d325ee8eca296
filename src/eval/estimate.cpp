#include "eval/estimate.h"

#include <cmath>

namespace draftsmith {
namespace {

constexpr double kNormalQuantile = 1.959964;

// Returns the 97.5th percentile of Student's t, by a series in 1 / freedom. The error is below 1% for 3 or more degrees
// of freedom.
double student_t(double freedom) {
  return kNormalQuantile + (2.372271 + (2.822499 + 2.555850 / freedom) / freedom) / freedom;
}

PassCounts total_of(std::span<const PassCounts> by_prompt) {
  PassCounts total;
  for (const PassCounts& counts : by_prompt) total = {total.committed + counts.committed, total.passes + counts.passes};
  return total;
}

// Returns the half-width of the interval of a · τ₁ − b · τ₂. An acceptance length τ is a ratio of sums, so its variance
// is estimated to first order (the delta method).
std::optional<double> half_width(double a, std::span<const PassCounts> first, double b,
                                 std::span<const PassCounts> second) {
  const auto influence = [](const PassCounts& counts, const PassCounts& total) {
    return (static_cast<double>(counts.committed) - total.length() * static_cast<double>(counts.passes)) /
           static_cast<double>(total.passes);
  };
  const PassCounts first_total = total_of(first);
  const PassCounts second_total = total_of(second);
  double count = 0;
  double squares = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i].passes + second[i].passes == 0) continue;
    squares += std::pow(a * influence(first[i], first_total) - b * influence(second[i], second_total), 2);
    ++count;
  }
  if (count < 4) return std::nullopt;
  return student_t(count - 1) * std::sqrt(squares * count / (count - 1));
}

Estimate around(double value, std::optional<double> margin) {
  if (!margin) return {value};
  return {value, {{value - *margin, value + *margin}}};
}

}  // namespace

Estimate acceptance_length(std::span<const PassCounts> by_prompt) {
  Estimate length = around(total_of(by_prompt).length(), half_width(1, by_prompt, 0, by_prompt));
  if (length.interval) length.interval->first = std::max(1.0, length.interval->first);
  return length;
}

Estimate length_difference(std::span<const PassCounts> first, std::span<const PassCounts> second) {
  return around(total_of(first).length() - total_of(second).length(), half_width(1, first, 1, second));
}

// The interval is symmetric in the ratio's logarithm.
Estimate scaled_length_ratio(std::span<const PassCounts> first, std::span<const PassCounts> second, double factor,
                             double factor_error) {
  const double above = total_of(first).length();
  const double below = total_of(second).length();
  const double ratio = factor * above / below;
  const std::optional<double> of_lengths = half_width(1 / above, first, 1 / below, second);
  if (!of_lengths) return {ratio};
  const double spread = std::exp(std::hypot(*of_lengths, kNormalQuantile * factor_error));
  return {ratio, {{ratio / spread, ratio * spread}}};
}

}  // namespace draftsmith
