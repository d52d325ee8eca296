#include "data/replay_order.h"
#include <algorithm>
#include <ranges>

namespace draftsmith {

ReplayOrder::ReplayOrder(int64_t fresh_steps, int64_t uses, int64_t window_steps)
    : fresh_steps_(fresh_steps), uses_(uses), gap_(uses > 1 ? window_steps / (uses - 1) : 0) {}

int64_t ReplayOrder::count_before_round(int64_t round, int64_t number) const {
  return std::clamp<int64_t>(round - number * gap_, 0, fresh_steps_);
}

int64_t ReplayOrder::steps_before_round(int64_t round) const {
  int64_t steps = 0;
  for (int64_t number = 0; number < uses_; ++number) steps += count_before_round(round, number);
  return steps;
}

int64_t ReplayOrder::round_of(int64_t step) const {
  const auto rounds = std::views::iota(int64_t{0}, fresh_steps_ + (uses_ - 1) * gap_);
  return std::ranges::partition_point(rounds, [&](int64_t round) { return steps_before_round(round + 1) <= step; }) -
         rounds.begin();
}

ReplayOrder::Use ReplayOrder::at(int64_t step) const {
  const int64_t round = round_of(step);
  // The early uses drop out of the last rounds, once there are no more fresh steps.
  int64_t number = step - steps_before_round(round);
  for (int64_t earlier = 0; round - earlier * gap_ >= fresh_steps_; ++earlier) ++number;
  return {round - number * gap_, number};
}

int64_t ReplayOrder::count_before(int64_t step, int64_t number) const {
  const Use use = at(step);
  return count_before_round(round_of(step) + (number < use.number ? 1 : 0), number);
}

}  // namespace draftsmith
