#include "distill/settings.h"

#include <format>

namespace draftsmith {

DistillSettings::DistillSettings() {
  train.recipe = "fast";
  train.max_length = Setting::kAuto;
}

SettingTable table_of(DistillSettings& settings) {
  SettingTable table;
  table.start_group("The whole job");
  table.add("hours", &settings.hours, "Fit the job to this time on this machine [as long as the recipe takes]")
      .between(1e-4, 1e4)
      .excludes({"steps", "epochs"});
  table.add("server", &settings.server, "Keep to what this server loads, and export for it [all three]")
      .one_of({"vllm", "sglang", "llama.cpp"});
  table
      .add("regenerate", &settings.regenerates,
           "Which answers to replace; auto keeps those that look like the target's own, and none also leaves bare "
           "prompts out")
      .one_of({"auto", "all", "none"});
  table
      .add("test-prompts", &settings.test_prompts,
           "Conversations set aside for the verdict [32 on a GPU, else 8; at most a tenth]")
      .between(1, 1e4);
  table.add("test", &settings.test, "Prompts for the verdict, in place of a part of --data").excludes({"test-prompts"});

  SettingTable of_regenerate = table_of(settings.regenerate);
  table.start_group("New answers");
  for (const char* flag : {"max-new-tokens", "temperature", "top-k", "top-p", "repetition-penalty", "frequency-penalty",
                           "presence-penalty", "batch", "endpoint", "model", "timeout", "retry-for"})
    table.add(of_regenerate.at(flag)).excluded_flags.clear();
  table.at("temperature").help =
      "For new answers and the verdict; 0 is greedy [the target's own for the answers, and 0 for the verdict]";
  table.at("endpoint").help =
      "An OpenAI-compatible server of the target, to get new answers from; its key goes in OPENAI_API_KEY";
  table.add(of_regenerate.at("concurrency")).needs("endpoint").flag = "endpoint-concurrency";

  SettingTable of_eval = table_of(settings.eval);
  table.start_group("The verdict");
  table.add(of_eval.at("draft-tokens")).help =
      "Counts of draft tokens to try, without the anchor [3, and the whole block]";
  table.add(of_eval.at("concurrency")).help =
      "Time the steps at these numbers of requests [1, 8 and 32 on a GPU, else 1]";
  table.add(of_eval.at("drafts"));
  table.add(of_eval.at("no-answers")).needed_flags.clear();

  for (const SettingTable of_train = table_of(settings.train); const Setting& row : of_train.rows()) {
    table.start_group(row.group == "Options" ? "Target and output" : row.group);
    if (row.flag == "features" || row.flag == "eval-prompts") continue;
    Setting& added = table.add(row);
    // The help shows the recipe's default, which `train` applies itself.
    if (!row.by_recipe.contains(settings.train.recipe)) continue;
    const auto as_text = [](const auto& value) { return std::format("{}", value); };
    added.help = std::format("{} [{}]", row.help.substr(0, row.help.rfind(" [")),
                             std::visit(as_text, row.by_recipe.at(settings.train.recipe)));
  }
  table.at("data").required();
  table.at("out").help = "The job's folder";
  table.at("devices").help = "GPUs to regenerate and train on, such as 0,1,2,3, or all";
  table.at("dry-run").help = "Print the stages with their hours, memory and disk, without the weights, and stop";
  return table;
}

}  // namespace draftsmith
