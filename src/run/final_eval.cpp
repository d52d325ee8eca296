#include "run/final_eval.h"

#include <format>
#include <nlohmann/json.hpp>

#include "checkpoint/run_folder.h"
#include "decode/load_target.h"
#include "eval/findings.h"
#include "export/serving.h"
#include "io/files.h"

namespace draftsmith {

Json run_final_eval(Device& device, const TrainSettings& settings, std::span<const std::vector<int32_t>> prompts,
                    const HubSettings& hub, Log& log) try {
  const RunFolder folder(settings.out);
  const std::filesystem::path file = folder.drafter() / "eval.json";
  const int64_t step = folder.drafter_record().value_or(DrafterRecord{}).step;
  if (is_present(file)) {
    if (Json earlier = read_json_file(file); earlier.is_object() && earlier.value("drafter_step", Json()) == step)
      return earlier;
  }
  if (prompts.empty() || settings.random_weights) return {};
  EvalSettings decoding;
  decoding.max_new_tokens = device.is_gpu() ? 256 : 48;
  // These few prompts are too little evidence for a verdict.
  decoding.compares_with_mtp = false;
  static_cast<TargetSettings&>(decoding) = settings;
  static_cast<DataSettings&>(decoding) = settings;
  // Serving chooses its own precision, so only these machine settings are kept from training.
  decoding.machine.seed = settings.machine.seed;
  decoding.machine.prefix_cache = settings.machine.prefix_cache;
  const ChatModel model(decoding, hub, log);
  const DrafterSource drafter = DrafterSource::open(folder.drafter(), model.config(), hub, log);
  if (!can_decode(device, decoding.machine.precision, model.config(), std::vector{drafter.maker(model.config())})) {
    log.info("the target cannot decode on this device, so the drafter is not tried in decoding");
    return {};
  }
  std::vector<Prompt> held_out;
  for (const std::vector<int32_t>& tokens : prompts) held_out.push_back({tokens});
  const Evaluation evaluation = Evaluation::run(device, {decoding, model, {&drafter, 1}, held_out}, hub, log);
  log.info(findings_text({&evaluation}));
  Json result = findings_json({&evaluation});
  // The file travels with the drafter, so it names no path.
  for (const char* key : {"drafter", "drafters", "by_source", "comparisons"}) result.erase(key);
  result["drafter_step"] = step;
  write_text_file(file, json_text(result, 2) + '\n');
  return result;
} catch (const std::exception& error) {
  const auto* user_error = dynamic_cast<const UserError*>(&error);
  log.warn(
      std::format("the drafter is saved, but its evaluation in decoding failed: {}; `draftsmith eval` runs that again",
                  user_error != nullptr ? user_error->fault() : error.what()));
  return {};
}

void say_how_to_serve(const TrainSettings& settings, const TargetConfig& target, const DrafterConfig& config,
                      Log& log) {
  const ServedTarget served{settings.target, target, !settings.adapter.empty()};
  log.info("to serve it:\n" + serving_commands(served, Speculation::of(RunFolder(settings.out).drafter(), config)));
}

}  // namespace draftsmith
