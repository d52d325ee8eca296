#include "decode/draft_length.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace draftsmith {
namespace {

// The fastest of this many steps is taken, because a step of a new shape may tune its kernels first.
constexpr size_t kTimedSteps = 2;
// Trials that fail take about this share of the time.
constexpr double kTrialShare = 0.005;
// Counts this close are taken as equal, since the steps' times are noisy.
constexpr double kLeastGain = 1.03;
// The first steps have the shortest contexts, which favours plain decoding. A count that loses in them is tried again
// after this many steps.
constexpr int64_t kFirstSteps = 32;
constexpr double kRememberedPasses = 2000;

}  // namespace

DraftLength::DraftLength(int32_t max_draft_tokens) : positions_(max_draft_tokens) {
  for (int32_t rows = 1; rows <= max_draft_tokens; rows *= 2) counts_.push_back({rows - 1});
  counts_.push_back({max_draft_tokens});
}

int32_t DraftLength::best(int32_t limit) const { return std::min(counts_[best_].draft_tokens, limit); }

bool DraftLength::is_due(size_t count, int64_t sequences, int32_t limit) const {
  if (count >= counts_.size() || counts_[count].draft_tokens > limit) return false;
  const Count& other = counts_[count];
  // More draft tokens gain as the load falls, and fewer as it rises.
  const bool load_favours_it = count > best_ ? 2 * sequences <= other.sequences : sequences >= 2 * other.sequences;
  return clock_ >= other.retry_at || load_favours_it;
}

int32_t DraftLength::choose(int64_t sequences, int32_t limit) {
  // A count that suited a light load can cost a heavy one much, so the search then starts again from plain decoding.
  if (sequences >= 4 * sequences_) best_ = 0;
  // Times are comparable only at about the same load.
  const bool has_load_changed = 8 * std::abs(sequences - sequences_) > sequences_;
  if (has_load_changed || counts_[std::max(on_trial_.value_or(0), best_)].draft_tokens > limit) {
    sequences_ = sequences;
    on_trial_.reset();
    best_seconds_.clear();
    while (counts_[best_].draft_tokens > limit) --best_;
  }
  if (!on_trial_ && best_seconds_.size() == kTimedSteps) {
    trial_seconds_.clear();
    if (best_ > 0 && is_due(best_ - 1, sequences, limit)) {
      on_trial_ = best_ - 1;
    } else if (is_due(best_ + 1, sequences, limit)) {
      on_trial_ = best_ + 1;
    }
  }
  return counts_[on_trial_.value_or(best_)].draft_tokens;
}

void DraftLength::record_time(double seconds) {
  clock_ += seconds;
  ++steps_;
  std::vector<double>& times = on_trial_ ? trial_seconds_ : best_seconds_;
  if (times.size() == kTimedSteps) times.erase(times.begin());
  times.push_back(seconds);
  if (on_trial_ && times.size() == kTimedSteps) judge_trial();
}

void DraftLength::judge_trial() {
  size_t loser = std::exchange(on_trial_, std::nullopt).value();
  double gain = expected_tokens(loser) / std::ranges::min(trial_seconds_) /
                (expected_tokens(best_) / std::ranges::min(best_seconds_));
  if (gain > (loser > best_ ? kLeastGain : 1)) {
    std::swap(loser, best_);
    std::swap(trial_seconds_, best_seconds_);
    gain = 1 / gain;
  }
  const double lost = std::max(1 - gain, kLeastGain - 1) * kTimedSteps * std::ranges::min(trial_seconds_);
  counts_[loser].retry_at =
      clock_ + (steps_ < kFirstSteps ? kFirstSteps * std::ranges::min(best_seconds_) : lost / kTrialShare);
  counts_[loser].sequences = sequences_;
}

void DraftLength::record_pass(int32_t drafted, int32_t accepted) {
  for (int32_t index = 0; index < std::min(drafted, accepted + 1); ++index) {
    Position& position = positions_[index];
    const double kept = std::min(1.0, kRememberedPasses / position.reached);
    position = {kept * position.reached + 1, kept * position.accepted + (index < accepted ? 1 : 0)};
  }
}

double DraftLength::expected_tokens(size_t count) const {
  double tokens = 1;
  double reach = 1;
  for (int32_t index = 0; index < counts_[count].draft_tokens; ++index) {
    reach *= positions_[index].accepted / positions_[index].reached;
    tokens += reach;
  }
  return tokens;
}

}  // namespace draftsmith
