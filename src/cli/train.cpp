#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/parse.h"
#include "commands/train.h"

namespace draftsmith::cli {
namespace {

constexpr Usage kTrainUsage{"train", "Train a DFlash drafter for a target model on conversations.",
                            R"(  Train; after a stop or a crash, the same command resumes:
    draftsmith train --target Qwen/Qwen3.6-27B --data chat.jsonl --out run
  See what it would take on four 96 GB cards:
    draftsmith train --target Qwen/Qwen3.6-27B --data chat.jsonl --out run --dry-run --gpu-memory 96 --devices 0,1,2,3
  Train on two hosts with eight GPUs each:
    mpirun -n 16 --host a:8,b:8 --bind-to none draftsmith train --config run.toml --out /shared/run
)",
                            "target data out recipe init devices dry-run"};

}  // namespace

std::optional<Output> parse_train(TrainSettings& settings, Arguments arguments, const Console& console) {
  SettingTable table = table_of(settings);
  const std::optional<Output> output = parse(kTrainUsage, table, arguments, console.out);
  if (!output) return output;
  apply_recipe(table, settings);
  if (table.at("layout").source == Setting::Source::kConfigFile) drop_unsuitable_layout(settings, console);
  return output;
}

int run_train(Arguments arguments, const Console& console) {
  TrainSettings settings;
  const std::optional<Output> output = parse_train(settings, arguments, console);
  if (!output || (settings.dry_run && console.launch.rank > 0)) return 0;
  if (settings.dry_run) {
    const DryRun plan = plan_training(settings, console);
    if (output->json) {
      console.log.info(plan.text);
      console.print_json(Json::parse(plan.json));
    } else {
      console.print(plan.text);
    }
    return 0;
  }
  std::vector<std::string> rank_arguments{"train"};
  rank_arguments.insert(rank_arguments.end(), arguments.begin(), arguments.end());
  return train(settings, console, rank_arguments, [&](const Json& summary) {
    if (output->json) console.print_json(summary);
  });
}

}  // namespace draftsmith::cli
