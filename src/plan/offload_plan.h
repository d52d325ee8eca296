#pragma once

#include "core/json.h"
#include "plan/memory_plan.h"

namespace draftsmith {

// Returns the least device memory that a run of this shape needs, if it offloads as much as the budget's host holds.
int64_t needed_bytes(Device& device, const RunShape& shape, const MemoryBudget& budget);
// Returns the least host memory with which the run fits on the device, or nothing if no amount would do.
std::optional<int64_t> needed_host_bytes(Device& device, const RunShape& shape, const MemoryBudget& budget);

// Describes what a run offloads, and what that costs.
struct OffloadPlan {
  Offload offload;
  int64_t host_bytes = 0;  // for all the ranks of a host
  int64_t target_layers = 0;
  int64_t tokens_at_once = 0;  // for one transfer of each streamed layer
  double link_rate = 0;        // in bytes a second
  double step_seconds = 0;     // without offloading
  double extra_seconds = 0;    // for each step
  bool may_be_packed = false;  // The weights have not been seen, and take less if they are stored in 4 bits.

  // Returns the fastest choice that fits, which is to offload nothing if that fits. One must fit.
  static OffloadPlan make(Device& device, const TrainSettings& settings, const RunShape& shape, int64_t batch_tokens,
                          const MemoryBudget& budget);
  // Returns an empty string if nothing is offloaded.
  std::string to_text() const;
  Json to_json() const;
  static Offload offload_from(const Json& json);
};

}  // namespace draftsmith
