#pragma once

#include "plan/execution_plan.h"

namespace draftsmith {

// Reads the job's data. If --max-length is auto, it becomes the longest sample's length, or as much as the memory
// holds.
void read_data_that_fits(Device& device, TrainSettings& settings, Job& job, const MemoryBudget& budget,
                         const HubSettings& hub, Log& log, const std::string& earlier_samples = "");

}  // namespace draftsmith
