#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

// Confidence intervals treat prompts as the independent draws, because the passes within an answer are correlated.
namespace draftsmith {

struct PassCounts {
  int64_t committed = 0;
  int64_t passes = 0;

  double length() const { return static_cast<double>(committed) / static_cast<double>(passes); }
};

struct Estimate {
  double value = 0;
  std::optional<std::pair<double, double>> interval;  // at 95%; empty for fewer than four prompts

  bool is_above(double bound) const { return interval && interval->first > bound; }
  bool is_below(double bound) const { return interval && interval->second < bound; }
};

// Each span has an entry for every prompt. Two drafters' entries are paired, so that what makes a prompt easy for both
// cancels out.
Estimate acceptance_length(std::span<const PassCounts> by_prompt);
Estimate length_difference(std::span<const PassCounts> first, std::span<const PassCounts> second);
// Returns `factor` times the ratio of the acceptance lengths. `factor_error` is the factor's relative standard error.
Estimate scaled_length_ratio(std::span<const PassCounts> first, std::span<const PassCounts> second, double factor,
                             double factor_error);

}  // namespace draftsmith
