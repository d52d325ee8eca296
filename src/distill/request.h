#pragma once

#include "distill/command_line.h"
#include "distill/settings.h"

namespace draftsmith {

// Holds what the user asked of `distill`, and the means to run the single commands.
struct DistillRequest {
  const DistillSettings& settings;
  const SettingTable& flags;  // the table that `settings` was parsed through
  const ParseFlags& parse_flags;
  const CommandContext& context;

  template <typename Settings>
  Settings parse(const CommandLine& line) const {
    Settings parsed;
    SettingTable table = table_of(parsed);
    parse_flags(line.command(), table, line.words());
    if constexpr (std::is_same_v<Settings, TrainSettings>) apply_recipe(table, parsed);
    return parsed;
  }

  // These return the user's flags for a command, without those of the data, which `distill` has applied already.
  CommandLine regenerate_line() const;
  CommandLine train_line() const;
  CommandLine eval_line() const;

  // Returns the settings of the first GPU of --devices, or else of --device.
  MachineSettings first_machine() const;
};

}  // namespace draftsmith
