#pragma once

#include "export/serving.h"
#include "io/hub.h"
#include "settings/table.h"

namespace draftsmith {

struct ExportSettings {
  std::string drafter;
  std::string format;  // hf, speculators or gguf
  std::filesystem::path out;
  std::string target;  // empty to use the target that the drafter names
};

SettingTable table_of(ExportSettings& settings);

struct Exported {
  std::string target;
  std::filesystem::path card;
  std::vector<ServingCommand> commands;
};

// Exports a drafter. `out` appears atomically, and never replaces existing files.
Exported export_for_serving(const ExportSettings& settings, const HubSettings& hub, Log& log);

// Puts what `eval` found for this drafter alone into the folder of an hf export, and into its model card.
void add_evaluation_to_export(const std::filesystem::path& folder, const std::string& target, Json findings,
                              const HubSettings& hub, Log& log);
// Returns the command that publishes an export on the hub.
std::string upload_command(const ExportSettings& settings);

}  // namespace draftsmith
