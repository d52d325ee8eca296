#pragma once

#include "commands/regenerate.h"
#include "eval/settings.h"
#include "job/settings.h"

namespace draftsmith {

// Holds the settings of `distill`. Most are those of the commands that it runs, to which it passes them on.
struct DistillSettings {
  DistillSettings();

  TrainSettings train;
  RegenerateSettings regenerate;
  EvalSettings eval;

  std::optional<double> hours;
  std::string server;  // empty for all three
  std::string regenerates = "auto";
  std::optional<int64_t> test_prompts;
  std::vector<std::filesystem::path> test;
};

SettingTable table_of(DistillSettings& settings);

}  // namespace draftsmith
