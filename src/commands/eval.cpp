#include "commands/eval.h"
#include "commands/devices.h"
#include "decode/prompts.h"

namespace draftsmith {

SettingTable table_of(EvalSettings& settings) {
  SettingTable table;
  add_target_settings(table, settings);
  table.add("drafter", &settings.drafters, "Folders or Hugging Face ids; several are compared").required();
  add_decode_settings(table, settings, {.limit = "32", .sampling = "0", .batch = "1"});
  table.add("no-baseline", &settings.baseline, "Leave out plain decoding");
  add_machine_settings(table, settings.machine);
  add_prefix_cache_setting(table, settings.machine);
  return table;
}

DecodeEval evaluate(const EvalSettings& settings, const CommandContext& context) {
  HubCommits commits;
  const HubSettings hub = context.hub.pinned_to(commits);
  const ChatModel model(settings, hub, context.log);
  const std::vector<std::vector<int32_t>> prompts = read_prompts(settings, model, hub, context.log);
  std::vector<DrafterSource> drafters;
  drafters.reserve(settings.drafters.size());
  for (const std::string& name : settings.drafters)
    drafters.push_back(DrafterSource::open(name, model.config(), hub, context.log));
  const std::unique_ptr<Device> device = open_machine(settings.machine, context, context.log);
  check_kernels(*device, settings.machine, false, context, context.log);
  return DecodeEval::run(*device, {settings, model, drafters, prompts, settings.baseline}, hub, context.log);
}

}  // namespace draftsmith
