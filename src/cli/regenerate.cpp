#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/parse.h"
#include "commands/regenerate.h"

namespace draftsmith::cli {
namespace {

constexpr Usage kRegenerateUsage{
    "regenerate", "Replace the assistant's turns with the target's own answers, and answer bare prompts.",
    R"(  After a stop or a crash, the same command resumes:
    draftsmith regenerate --target Qwen/Qwen3.6-27B --data chat.jsonl --out own.jsonl --devices all
    draftsmith regenerate --endpoint http://127.0.0.1:8000/v1 --data chat.jsonl --out own.jsonl
)",
    "target data out endpoint devices max-new-tokens temperature"};

}  // namespace

int run_regenerate(Arguments arguments, const Console& console) {
  RegenerateSettings settings;
  SettingTable table = table_of(settings);
  const std::optional<Output> output = parse(kRegenerateUsage, table, arguments, console.out);
  if (!output || console.launch.rank > 0) return 0;
  const Json summary = regenerate(settings, console);
  if (output->json) console.print_json(summary);
  return 0;
}

}  // namespace draftsmith::cli
