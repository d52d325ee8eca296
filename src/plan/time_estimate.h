#pragma once

#include <map>
#include "job/batch_schedule.h"
#include "plan/device_rates.h"
#include "plan/rank_state.h"

namespace draftsmith {

// Estimates the seconds that one device takes for the parts of training. It counts the work in dry runs of the real
// code, and divides that by the device's rates.
class TimeEstimate {
 public:
  TimeEstimate(Device& device, const RunShape& shape, const DeviceRates& rates);

  double target_seconds(std::span<const Batch> batches) const;
  double drafter_seconds(std::span<const Batch> batches) const;
  // These two leave out attention, and take every token to be supervised.
  double target_seconds(int64_t tokens) const { return per_target_token_ * static_cast<double>(tokens); }
  double step_seconds(int64_t tokens, double anchor_rate, int64_t replay) const {
    return target_seconds(tokens) / static_cast<double>(replay) +
           (per_context_token_ + anchor_rate * per_anchor_) * static_cast<double>(tokens) + update_ / layout_.drafters;
  }
  double update_seconds() const { return update_; }
  // Returns the time of all steps and validations, on all ranks together. Transfers are taken to be hidden.
  double run_seconds(const BatchSchedule& schedule, double uses_per_pass) const;

 private:
  double on_all_ranks(double target, double drafter) const;

  Layout layout_;
  DrafterConfig drafter_;
  int64_t anchors_per_pass_;  // 0 is no limit
  double per_further_pass_ = 0;
  double per_target_token_ = 0;
  // Holds, by window, the time for each key that a token attends to, over all layers that have this window.
  std::map<int64_t, double> per_target_key_;
  double per_context_token_ = 0;
  double per_anchor_ = 0;
  double per_drafter_key_ = 0;  // for each key that a block attends to, in one layer
  double update_ = 0;
};

}  // namespace draftsmith
