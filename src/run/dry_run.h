#pragma once

#include "io/hub.h"
#include "job/settings.h"

namespace draftsmith {

struct DryRun {
  std::string text;
  std::string json;
};

// Returns the plan of a new run on `ranks` devices like this one. It needs no weights, and writes nothing.
DryRun plan_run(TrainSettings settings, Device& device, int ranks, const HubSettings& hub, Log& log);

}  // namespace draftsmith
