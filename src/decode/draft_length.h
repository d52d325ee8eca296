#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace draftsmith {

// Chooses how many tokens to draft in each decode step, so that speculation is used only where it is faster. It keeps
// the best count that it knows, and now and then times the next smaller or larger one.
class DraftLength {
 public:
  explicit DraftLength(int32_t max_draft_tokens);

  // Returns the count for the next step of this many sequences, which is at most `limit`.
  int32_t choose(int64_t sequences, int32_t limit);
  // Returns the best count so far, for a step that will not be timed.
  int32_t best(int32_t limit) const;
  void record_time(double seconds);
  void record_pass(int32_t drafted, int32_t accepted);

 private:
  struct Count {
    int32_t draft_tokens = 0;
    // A count that lost is not tried again before this time, unless the number of sequences changes much.
    double retry_at = 0;
    int64_t sequences = 0;
  };
  struct Position {
    // These start as if the drafter were good, so that it is tried.
    double reached = 4;
    double accepted = 3.5;
  };

  double expected_tokens(size_t count) const;
  bool is_due(size_t count, int64_t sequences, int32_t limit) const;
  void judge_trial();

  std::vector<Count> counts_;
  std::vector<Position> positions_;
  size_t best_ = 0;
  std::optional<size_t> on_trial_;
  std::vector<double> best_seconds_;  // of the latest steps
  std::vector<double> trial_seconds_;
  int64_t sequences_ = 0;
  int64_t steps_ = 0;
  double clock_ = 0;
};

}  // namespace draftsmith
