#pragma once

#include "plan/execution_plan.h"
#include "plan/offload_plan.h"
#include "plan/replay_plan.h"

namespace draftsmith {

// Describes the device memory, host memory and disk space that a run will need.
struct RunPlan {
  // A plan for another machine knows neither that host's memory nor its disk.
  static constexpr int64_t kUnknown = INT64_MAX;

  struct Host {
    int64_t memory_bytes_free = kUnknown;  // for each rank
    int64_t disk_bytes_free = kUnknown;    // The run's own checkpoints count as free, since it replaces them.
    bool has_drafter = false;              // The run's folder holds a drafter, which it replaces too.
  };

  std::vector<MemoryPlan> memory;
  int64_t bytes_in_use = 0;  // device memory in use before the run allocates any
  int64_t bytes_free = 0;
  int64_t snapshot_bytes = 0;  // 0 if saves are not made in the background
  int64_t kept_checkpoints = 0;
  int64_t checkpoint_bytes = 0;
  int64_t drafter_bytes = 0;
  int64_t disk_bytes_free = kUnknown;  // includes the space of the run's own checkpoints
  ReplayPlan replay;
  OffloadPlan offloading;
  int64_t host_bytes = 0;  // for all the ranks of a host, with what they use already

  // Warns if it turns off background saves or keeps fewer checkpoints, for lack of host memory or disk space.
  static RunPlan make(Device& device, const TrainSettings& settings, RunShape shape, const BatchPlan& steps,
                      const MemoryBudget& budget, const Host& host, Log& log);

  // Returns the peak disk use. A new checkpoint or drafter is written in full before an old one is deleted.
  int64_t disk_bytes() const {
    return (kept_checkpoints > 0 ? kept_checkpoints + 1 : 0) * checkpoint_bytes + 2 * drafter_bytes;
  }
  int64_t peak_bytes() const { return bytes_in_use + max_bytes(memory); }
  void refuse_small_disk(const TrainSettings& settings) const;

  // Both forms also describe the models and the steps.
  std::string to_text(const Job& job, const ExecutionPlan& execution, const BatchSchedule& schedule) const;
  Json to_json(const Job& job, const ExecutionPlan& execution, const BatchSchedule& schedule) const;
};

}  // namespace draftsmith
