#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/parse.h"
#include "commands/extract.h"

namespace draftsmith::cli {
namespace {

constexpr Usage kExtractUsage{"extract", "Store the target's hidden states on conversations, for `train --features`.",
                              R"(  After a stop, a crash or a full disk, the same command resumes:
    draftsmith extract --target Qwen/Qwen3.6-27B --data chat.jsonl --out features --devices all
    draftsmith train --target Qwen/Qwen3.6-27B --features features --out run
  The first of four hosts:
    draftsmith extract --target Qwen/Qwen3.6-27B --data chat.jsonl --out /shared/features --dtype fp8 --shard 0/4
)",
                              "target data out devices dtype dry-run", Usage::Config::kSharedWithTrain};

}  // namespace

int run_extract(Arguments arguments, const Console& console) {
  ExtractSettings settings;
  SettingTable table = table_of(settings);
  const std::optional<Output> output = parse(kExtractUsage, table, arguments, console.out);
  if (!output) return 0;
  const Json summary = extract(settings, console);
  if (output->json) console.print_json(summary);
  return 0;
}

}  // namespace draftsmith::cli
