#pragma once

#include "core/json.h"
#include "job/batch_schedule.h"
#include "job/job.h"
#include "plan/memory_plan.h"

namespace draftsmith {

// Holds the settings that depend on the machine. Apart from the precision, they change a result only by rounding.
struct ExecutionPlan {
  std::string precision;
  Layout layout;
  int64_t micro_batch_tokens = 0;
  int64_t micro_batch_anchors = 0;
  std::string why_layout;
  // This is the prefix cache's size, or 0 if none fits. It is empty if the cache is turned off or would save nothing.
  std::optional<int64_t> prefix_cache_tokens;

  MicroBatcher::Settings division() const {
    return {micro_batch_tokens, layout.data_shards(), prefix_cache_tokens.value_or(0)};
  }

  RunShape shape(const Device& device, const TrainSettings& settings, const Job& job,
                 const BatchSchedule& schedule) const;
  Json to_json() const;
  static ExecutionPlan from_json(const Json& json);
};

// A dry run for another card says this if its precision is FP8.
inline constexpr std::string_view kAssumesFp8 =
    "this plan assumes a GPU with FP8; for one without, such as an A100, add --precision bf16";

// Returns the device's free memory, limited by --gpu-memory.
int64_t usable_bytes(const Device& device, const TrainSettings& settings);

// Returns the host's memory that offloading may take, which is none if the device has no memory of its own.
int64_t usable_host_bytes(const Device& device, const TrainSettings& settings, int ranks_on_host);

// Throws UserError if the models alone are too large, and names settings that would fit. It needs no data.
void refuse_what_cannot_fit(Device& device, const TrainSettings& settings, const Job& job, const MemoryBudget& budget);

// Returns the value of `--max-length auto`: `longest`, or as much of it as the memory holds.
int64_t longest_that_fits(Device& device, const TrainSettings& settings, const Job& job, const MemoryBudget& budget,
                          int64_t longest);

// Returns the fastest plan that fits and keeps the user's explicit choices, but prefers `earlier` if that still fits.
// A plan that must offload comes last, and OffloadPlan then says what it offloads. If no plan fits, it throws UserError
// and names settings that would.
ExecutionPlan plan_execution(Device& device, const TrainSettings& settings, const Job& job, const MemoryBudget& budget,
                             const std::optional<ExecutionPlan>& earlier = {});

}  // namespace draftsmith
