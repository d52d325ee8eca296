#pragma once

#include <cmath>

#include "commands/context.h"
#include "regenerate/endpoint.h"

namespace draftsmith {

struct RegenerateSettings : DecodeSettings {
  RegenerateSettings() : DecodeSettings(4096) {}

  std::filesystem::path out;
  std::string drafter;
  EndpointSettings endpoint;
  double time_limit = INFINITY;  // in seconds, as Backlog takes it; only `distill --hours` sets one
};

SettingTable table_of(RegenerateSettings& settings);

// Replaces the data's answers with the target's own, resuming any earlier output, and returns the summary.
Json regenerate(RegenerateSettings settings, const CommandContext& context);

}  // namespace draftsmith
