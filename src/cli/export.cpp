#include <format>
#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/parse.h"
#include "export/export.h"

namespace draftsmith::cli {
namespace {

constexpr Usage kExportUsage{"export", "Write a drafter in the format that a server loads, with a model card.",
                             R"(  draftsmith export --drafter run/drafter --format gguf --out drafter.gguf
  draftsmith export --drafter z-lab/Qwen3-4B-DFlash-b16 --target Qwen/Qwen3-4B --format speculators --out drafter
)",
                             "drafter format out target", Usage::Config::kNone};

}  // namespace

int run_export(Arguments arguments, const Console& console) {
  ExportSettings settings;
  SettingTable table = table_of(settings);
  const std::optional<Output> output = parse(kExportUsage, table, arguments, console.out);
  if (!output || console.launch.rank > 0) return 0;
  const Exported exported = export_for_serving(settings, console.hub, console.log);
  console.log.info(std::format("wrote {} and its card, {}", settings.out.string(), exported.card.string()));
  console.log.info("to publish it: " + upload_command(settings));
  if (!output->json) {
    console.print(as_script(exported.commands));
    return 0;
  }
  Json summary = {{"format", settings.format},
                  {"out", settings.out},
                  {"card", exported.card},
                  {"target", exported.target},
                  {"upload_command", upload_command(settings)}};
  for (const ServingCommand& serving : exported.commands) {
    if (!serving.command.empty()) summary["commands"][serving.server] = serving.command;
  }
  console.print_json(summary);
  return 0;
}

}  // namespace draftsmith::cli
