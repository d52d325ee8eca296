#pragma once

#include <string>
#include <vector>

#include "plan/rank_state.h"

namespace draftsmith {

struct MemoryBudget {
  static constexpr int64_t kAnyHost = INT64_MAX;

  int ranks = 1;
  int64_t bytes = 0;       // the least free memory of any rank
  int64_t host_bytes = 0;  // the least free memory of any host; 0 allows no offloading
  int ranks_on_host = 1;

  MemoryBudget without_offloading() const { return {ranks, bytes}; }
};

// Lists the device memory that one kind of rank will need.
struct MemoryPlan {
  struct Part {
    std::string name;
    int64_t bytes = 0;
  };

  std::string rank;  // such as "each rank"
  std::vector<Part> parts;
  // The rest is in the host's memory. The ranks of a host share the target's weights, of which the layers are streamed.
  int64_t shared_host_bytes = 0;
  int64_t streamed_bytes = 0;
  int64_t own_host_bytes = 0;

  int64_t bytes() const;
  int64_t host_bytes(int ranks_on_host) const { return shared_host_bytes + ranks_on_host * own_host_bytes; }
};

// Estimates the device memory that libraries allocate themselves.
int64_t library_bytes(const Device& device, int ranks = 1);

// Returns one plan for each kind of rank, measured by a dry run of the real code. Allocates no device memory.
std::vector<MemoryPlan> plan_memory(Device& device, const RunShape& shape);
int64_t max_bytes(const std::vector<MemoryPlan>& plans);

// Returns the size of a checkpoint, which holds the master weights and the optimiser's moments in FP32.
int64_t checkpoint_bytes(const RunShape& shape);
// Returns the most host memory that any rank needs for the copies that background saves are written from.
int64_t snapshot_bytes(const RunShape& shape, bool checkpoints);

}  // namespace draftsmith
