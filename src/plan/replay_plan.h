#pragma once

#include "plan/rank_state.h"

namespace draftsmith {

// Holds the window of --replay, and the pool that each rank with the target keeps for it.
struct ReplayPlan {
  // These are one rank's bytes that nothing else needs.
  struct SpareMemory {
    int64_t of_device = 0;
    int64_t of_host = 0;
  };

  int64_t uses = 1;
  int64_t window = 0;  // in tokens, for the whole job
  ReplayPool::Size pool;
  int64_t pool_bytes = 0;
  double missed_share = 0;  // the share of replays for which the target must run again

  // Takes the settings' window if they have one, and otherwise the longest that the memory holds.
  static ReplayPlan make(const Device& device, const TrainSettings& settings, const RunShape& shape,
                         const BatchPlan& steps, const SpareMemory& spare, Log& log);

  int64_t device_bytes() const { return pool.on_host ? 0 : pool_bytes; }
  // Returns the uses that one pass of the target serves.
  double uses_per_pass() const {
    return static_cast<double>(uses) / (1 + static_cast<double>(uses - 1) * missed_share);
  }
  std::string to_text() const;
};

}  // namespace draftsmith
