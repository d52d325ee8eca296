#pragma once

#include "io/hub.h"
#include "train/run_folder.h"

namespace draftsmith {

struct RunSummary {
  StepMetrics last_step;
  double tokens_per_second = 0;
  double load_seconds = 0;
  double first_step_seconds = 0;  // from the weights being in place
  std::filesystem::path drafter;
};

// From the user's files to an exported drafter.
RunSummary train_drafter(const TrainSettings& settings, Device& device, const HubSettings& hub, Log& log);

}  // namespace draftsmith
