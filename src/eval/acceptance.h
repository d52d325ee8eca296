#pragma once

#include <functional>
#include <map>
#include <string>

#include "decode/generator.h"
#include "eval/estimate.h"

namespace draftsmith {

// Summarises how many of a drafter's tokens the target accepted in a set of answers.
struct AcceptanceStatistics {
  struct ContextRange {
    int64_t from = 0;
    int64_t below = 0;
    PassCounts counts;
  };

  PassCounts total;
  std::vector<PassCounts> by_prompt;
  std::optional<std::pair<double, double>> interval;  // of the acceptance length; see Estimate
  std::vector<double> by_position;  // Entry i is the share of verify passes that accepted draft token i.
  std::vector<ContextRange> by_context;

  // A verify pass has `rows` rows for each sequence: the anchor and the draft tokens.
  static AcceptanceStatistics of(std::span<const Answer> answers, int64_t rows);
};

// Holds the verify passes that share a source, a part of the answer, or the like.
struct Slice {
  std::string name;
  int64_t prompts = 0;
  int64_t passes = 0;
  Estimate length;
};

// Returns the slices, those with the most passes first. `name_of` takes an answer and the index of the first token that
// a pass commits.
std::vector<Slice> slices_of(std::span<const Answer> answers,
                             const std::function<std::string(const Answer&, int64_t token)>& name_of);

}  // namespace draftsmith
