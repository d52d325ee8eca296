#pragma once

#include <optional>

#include "bench/workload.h"
#include "cli/console.h"
#include "train/settings.h"

// Every command's flags. Each parser returns nothing when it has printed the help instead.
namespace draftsmith::cli {

std::unique_ptr<Device> open_machine(const MachineSettings& machine, const Console& console);

struct TrainFlags {
  TrainSettings settings;
  bool json = false;

  static std::optional<TrainFlags> parse(Arguments arguments, std::ostream& out);
};

struct BenchFlags {
  std::string subject;
  std::string target;  // empty: the preset
  MachineSettings machine;
  Workload workload;
  bool json = false;

  static std::optional<BenchFlags> parse(Arguments arguments, std::ostream& out);
};

}  // namespace draftsmith::cli
