#pragma once

#include "eval/evaluation.h"

namespace draftsmith {

// Points to one way of serving in an Evaluation: a drafter with a count of draft tokens, or plain decoding.
struct Candidate {
  const DrafterResult* result = nullptr;  // null for plain decoding
  const Trial* trial = nullptr;

  bool is_mtp() const { return result != nullptr && result->drafter.is_mtp(); }
  // Returns a phrase such as "run/drafter with 7 draft tokens".
  std::string to_text() const;
};

// Returns every drafter's trials that were timed at this concurrency, and then plain decoding if it was.
std::vector<Candidate> candidates_at(const Evaluation& evaluation, int64_t concurrency);
// Returns how many times as fast `first` is as `second`.
Estimate speed_ratio(const Candidate& first, const Candidate& second, int64_t concurrency);
// Returns nothing if plain decoding was not timed at this concurrency.
std::optional<Estimate> speed_up(const Evaluation& evaluation, const Candidate& candidate, int64_t concurrency);

struct LengthComparison {
  Candidate first;
  Candidate second;
  Estimate difference;  // the first's acceptance length less the second's
};

// Compares the first drafter with each other one, at the largest count that both were tried with, or else at each
// one's largest.
std::vector<LengthComparison> compare_lengths(const Evaluation& evaluation);

}  // namespace draftsmith
