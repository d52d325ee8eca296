#include <format>
#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/flags.h"
#include "io/files.h"

namespace draftsmith::cli {

int run_export(Arguments arguments, const Console& console) {
  const std::optional<ExportFlags> flags = ExportFlags::parse(arguments, console.out);
  if (!flags || console.launch.rank != 0) return 0;
  const ExportSettings& settings = flags->settings;
  const Exported exported = export_for_serving(settings, console.hub, console.log);
  console.log.info(std::format("wrote {} and its card, {}", settings.out.string(), exported.card.string()));
  if (!flags->json) {
    console.out << as_script(exported.commands) << '\n';
    return 0;
  }
  Json summary = {
      {"format", settings.format}, {"out", settings.out}, {"card", exported.card}, {"target", exported.target}};
  for (const ServingCommand& serving : exported.commands) summary["commands"][serving.server] = serving.command;
  console.out << json_text(summary) << '\n';
  return 0;
}

}  // namespace draftsmith::cli
