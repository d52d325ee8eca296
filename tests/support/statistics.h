#pragma once

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <span>
#include <vector>

#include "core/json.h"

namespace draftsmith::testing {

// Returns Pearson's χ² of the counts against shares in proportion to `weights`, as a normal deviate by the
// Wilson–Hilferty approximation. The result is infinite if an outcome of weight 0 was counted.
inline double chi_square_sigmas(std::span<const double> counts, std::span<const double> weights) {
  const double scale = std::reduce(counts.begin(), counts.end()) / std::reduce(weights.begin(), weights.end());
  double sum = 0;
  double freedom = -1;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (weights[i] == 0 && counts[i] == 0) continue;
    sum += std::pow(counts[i] - scale * weights[i], 2) / (scale * weights[i]);
    ++freedom;
  }
  const double variance = 2 / (9 * freedom);
  return (std::cbrt(sum / freedom) - 1 + variance) / std::sqrt(variance);
}

// The same for answers, against an oracle's list of every [continuation, probability]. Any other answer makes the
// result infinite.
inline double continuation_sigmas(std::span<const std::vector<int32_t>> answers, const Json& continuations) {
  std::vector<double> counts;
  std::vector<double> shares;
  for (const Json& continuation : continuations) {
    counts.push_back(std::ranges::count(answers, std::vector<int32_t>(continuation[0])));
    shares.push_back(continuation[1]);
  }
  counts.push_back(answers.size() - std::reduce(counts.begin(), counts.end()));
  shares.push_back(0);
  return chi_square_sigmas(counts, shares);
}

}  // namespace draftsmith::testing
