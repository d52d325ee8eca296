#pragma once

#include <cstdint>

namespace draftsmith {

// Orders the steps of a run that trains on each step's samples several times, for one pass of the target. This is data
// echoing (Choi et al., 2019, arXiv:1907.05550) with the uses spread apart. The steps that bring new samples are called
// fresh. Round r takes fresh step r, then step r − gap again, then step r − 2·gap, and so on.
class ReplayOrder {
 public:
  struct Use {
    int64_t fresh_step = 0;
    int64_t number = 0;  // 0 for the fresh step itself
  };

  ReplayOrder() = default;
  // A step's last use comes at most `window_steps` fresh steps after its first.
  ReplayOrder(int64_t fresh_steps, int64_t uses, int64_t window_steps);

  Use at(int64_t step) const;
  // Returns n, such that fresh steps 0 to n − 1 have had the use of this number before `step`.
  int64_t count_before(int64_t step, int64_t number) const;

 private:
  int64_t count_before_round(int64_t round, int64_t number) const;
  int64_t steps_before_round(int64_t round) const;
  int64_t round_of(int64_t step) const;

  int64_t fresh_steps_ = 0;
  int64_t uses_ = 1;
  int64_t gap_ = 0;
};

}  // namespace draftsmith
