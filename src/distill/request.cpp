#include "distill/request.h"

#include <format>

#include "commands/devices.h"

namespace draftsmith {
namespace {

template <typename Settings>
CommandLine line_with_users_flags(const std::string& command, const DistillRequest& request) {
  const TrainSettings& train = request.settings.train;
  CommandLine line(command);
  line.set("target", {train.target}).set("data", {});
  line.take_from<Settings>(request.flags).remove({"map-column", "logged-model", "validation", "dry-run", "out"});
  if (train.has_auto_length()) line.set("max-length", {"auto"});
  return line;
}

}  // namespace

CommandLine DistillRequest::regenerate_line() const {
  CommandLine line = line_with_users_flags<RegenerateSettings>("regenerate", *this).remove({"concurrency"});
  if (settings.regenerate.endpoint.url.empty()) return line;
  RegenerateSettings unused;
  line.remove(table_of(unused).at("endpoint").excluded_flags).remove({"max-length"});
  return line.set_number("concurrency", settings.regenerate.endpoint.concurrency);
}

CommandLine DistillRequest::train_line() const {
  return line_with_users_flags<TrainSettings>("train", *this)
      .set("recipe", {settings.train.recipe})
      .set_number("eval-prompts", 0);
}

CommandLine DistillRequest::eval_line() const {
  CommandLine line = line_with_users_flags<EvalSettings>("eval", *this);
  if (!settings.train.machine.devices.empty()) line.set("device", {first_machine().device});
  return line.remove({"endpoint", "model", "timeout", "retry-for"});
}

MachineSettings DistillRequest::first_machine() const {
  MachineSettings machine = settings.train.machine;
  refuse_device_beside_devices(machine);
  if (!machine.devices.empty())
    machine.device = std::format("cuda:{}", parse_devices(machine.devices, visible_gpus()).front());
  if (settings.train.gpu_bytes && machine.device == "auto") machine.device = "cuda";
  return machine;
}

}  // namespace draftsmith
