#pragma once

#include "eval/comparison.h"
#include "export/serving.h"

namespace draftsmith {

// Says what to serve at one load. The baseline is the faster of plain decoding and the target's MTP head. A drafter is
// recommended only if the whole interval of its gain over that lies above 1.
struct Recommendation {
  enum class Outcome : uint8_t { kFaster, kSlower, kUnclear, kNoBaseline };

  int64_t concurrency = 0;
  Outcome outcome = Outcome::kNoBaseline;
  Candidate fastest;  // of the drafters
  std::optional<Candidate> baseline;
  Estimate gain;  // of `fastest` over the baseline
  bool longer_block_would_pay = false;
  std::string text;
  std::string commands;  // a shell script; empty for plain decoding

  Candidate chosen() const { return outcome == Outcome::kFaster ? fastest : baseline.value_or(fastest); }
};

// The verdict points into its evaluation, which must outlive it.
struct Verdict {
  std::vector<Recommendation> by_load;  // leaves out the loads that no drafter had the memory for
  bool has_speeds = true;

  static Verdict of(const Evaluation& evaluation, const ServedTarget& target);

  std::string text() const;
  // Returns the serving commands of every distinct recommendation, or nothing if all are for plain decoding.
  std::string commands() const;
};

}  // namespace draftsmith
