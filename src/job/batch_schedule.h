#pragma once

#include "job/job.h"

namespace draftsmith {

// Lists every micro-batch of a run, for training and for validation. All ranks compute the same schedule, so they need
// no communication to agree on it.
class BatchSchedule {
 public:
  // The schedule keeps a view of the job's samples, so the job must outlive it.
  BatchSchedule(const TrainSettings& settings, const Job& job, const MicroBatcher::Settings& division);

  const BatchPlan& plan() const { return plan_; }
  const std::vector<Batch>& held_out() const { return held_out_; }
  // Returns bounds on all the micro-batches. Validation's anchors are left out, since it runs them in smaller groups.
  const BatchBounds& bounds() const { return bounds_; }
  // `step` counts from 1.
  bool evaluates_after(int64_t step) const;
  // Returns whether the drafter of --init is validated before the first step.
  bool evaluates_start() const { return has_init_ && !held_out_.empty(); }
  int64_t evaluations() const;

 private:
  BatchPlan plan_;
  std::vector<Batch> held_out_;
  BatchBounds bounds_;
  int64_t eval_every_;
  bool has_init_;
};

}  // namespace draftsmith
