#pragma once

#include <optional>

#include "data/batch_plan.h"
#include "data/held_out.h"
#include "io/hub.h"
#include "model/precision.h"
#include "model/target/checkpoint.h"
#include "train/settings.h"

namespace draftsmith {

// A run's inputs, read and checked, with every default decided. The cheap checks come first.
struct Job {
  Precision precision;
  TargetConfig target;
  std::optional<TargetCheckpoint> checkpoint;  // none with random weights
  DrafterConfig drafter;
  Split samples;
  BatchPlan::Settings batching;
  double learning_rate = 0;

  static Job prepare(const TrainSettings& settings, const Device& device, const HubSettings& hub, Log& log);
};

}  // namespace draftsmith
