#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/devices.h"
#include "cli/flags.h"
#include "io/files.h"

namespace draftsmith::cli {

int run_extract(Arguments arguments, const Console& console) {
  std::optional<ExtractFlags> flags = ExtractFlags::parse(arguments, console.out);
  if (!flags) return 0;
  ExtractSettings& settings = flags->settings;
  if (console.launch.ranks > 1 && settings.parts == 1) {
    throw UserError("--shard", "is not given, so every rank of this job would make the same shards",
                    "start one process a host, each with --devices all and its own --shard I/N");
  }
  settings.common.cache = console.cache;
  const Json summary = extract_features(settings, open_machines(settings.common.machine, flags->devices, console),
                                        console.hub, console.log);
  if (flags->json) console.out << json_text(summary) << '\n';
  return 0;
}

}  // namespace draftsmith::cli
