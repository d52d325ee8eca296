#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/parse.h"
#include "commands/prepare.h"

namespace draftsmith::cli {
namespace {

constexpr Usage kPrepareUsage{
    "prepare", "Read conversations as training will, account for every row, and keep their tokens for it.",
    R"(  draftsmith prepare --target Qwen/Qwen3.6-27B --data chat.jsonl --show 3
  draftsmith prepare --target Qwen/Qwen3.6-27B --data logs/ --template-arg enable_thinking=false --strict
)",
    "target data show max-length template-arg", Usage::Config::kSharedWithTrain};

}  // namespace

int run_prepare(Arguments arguments, const Console& console) {
  PrepareSettings settings;
  SettingTable table = table_of(settings);
  const std::optional<Output> output = parse(kPrepareUsage, table, arguments, console.out);
  if (!output || console.launch.rank > 0) return 0;
  if (settings.colour == "auto" && console.colour) settings.colour = "always";
  settings.config_file = output->config_file;
  const PrepareReport report = prepare(settings, console);
  if (output->json) {
    console.print_json(report.json);
  } else {
    // The text is escaped already, around its own colour codes.
    console.out << report.text << '\n';
  }
  if (report.refusal) throw UserError(*report.refusal);
  return 0;
}

}  // namespace draftsmith::cli
