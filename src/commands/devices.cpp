#include "commands/devices.h"

#include <format>
#include <numeric>

#include "backend/nvidia_driver.h"
#include "backend/open_device.h"
#include "doctor/self_check.h"

namespace draftsmith {

int visible_gpus() { return static_cast<int>(NvidiaDriver::ask().gpus.size()); }

void refuse_device_beside_devices(const MachineSettings& machine) {
  if (!machine.devices.empty() && machine.device != "auto" && machine.device != "cuda")
    throw UserError("--devices", std::format("names GPUs, but --device is {}", machine.device),
                    "give only one of the two");
}

std::vector<int> parse_devices(const std::vector<std::string>& words, int visible) {
  if (words.empty()) return {};
  if (visible == 0) {
    throw UserError("--devices", "no GPU can be seen",
                    "run `draftsmith doctor` for the cause; ranks on CPUs are started with mpirun");
  }
  std::vector<int> gpus;
  if (words == std::vector<std::string>{"all"}) {
    if (visible < 0)
      throw UserError("--devices", "`all` gives no number of GPUs for another machine",
                      "list them, as in --devices 0,1,2,3");
    gpus.resize(visible);
    std::iota(gpus.begin(), gpus.end(), 0);
    return gpus;
  }
  for (const std::string& word : words) {
    const std::string number = word.substr(word.starts_with("cuda:") ? 5 : 0);
    if (number.empty() || number.size() > 4 || number.find_first_not_of("0123456789") != std::string::npos)
      throw UserError("--devices", std::format("'{}' is not the number of a GPU", word),
                      "pass all, or a list such as 0,1,2,3");
    gpus.push_back(std::stoi(number));
    if (visible > 0 && gpus.back() >= visible) {
      throw UserError("--devices", std::format("there is no GPU {}: {} can be seen", number, visible),
                      "count from 0, and check CUDA_VISIBLE_DEVICES");
    }
  }
  return gpus;
}

std::unique_ptr<Device> open_machine(const MachineSettings& machine, const CommandContext& context, Log& log,
                                     int ranks_on_host) {
  return open_device(
      machine.device, log,
      {.portable = machine.kernels == "portable", .tune = machine.tune, .tuning_cache = context.cache / "tuning"},
      ranks_on_host);
}

std::vector<std::unique_ptr<Device>> open_machines(MachineSettings machine, const CommandContext& context) {
  std::vector<std::unique_ptr<Device>> devices;
  refuse_device_beside_devices(machine);
  for (const int gpu : parse_devices(machine.devices, machine.devices.empty() ? -1 : visible_gpus())) {
    machine.device = std::format("cuda:{}", gpu);
    devices.push_back(open_machine(machine, context, context.log));
  }
  if (devices.empty()) devices.push_back(open_machine(machine, context, context.log));
  for (const std::unique_ptr<Device>& device : devices) check_kernels(*device, machine, false, context, context.log);
  return devices;
}

void check_kernels(Device& device, const MachineSettings& machine, bool training, const CommandContext& context,
                   Log& log) {
  if (machine.self_check == "off" || (machine.self_check == "auto" && device.is_tested_architecture())) return;
  const bool may_use_fp8 = machine.precision.starts_with("fp8") || (machine.precision == "auto" && device.is_gpu());
  doctor::self_check(device, {training, may_use_fp8, machine.self_check == "on"},
                     machine.self_check == "on" ? "" : context.cache, log);
}

std::string device_of_rank(const std::string& device, const std::vector<int>& gpus, int visible,
                           const Rendezvous::Place& place) {
  if (gpus.empty() && ((device != "auto" && device != "cuda") || visible == 0)) return device;
  // Slurm can make only one GPU visible to each task.
  if (gpus.empty() && visible == 1) return "cuda:0";
  const auto available = gpus.empty() ? visible : static_cast<int>(gpus.size());
  if (place.ranks_on_host > available) {
    throw UserError("--devices",
                    std::format("this host has {} ranks and {} GPUs for them", place.ranks_on_host, available),
                    "start one rank for each GPU");
  }
  return std::format("cuda:{}", gpus.empty() ? place.rank_on_host : gpus[place.rank_on_host]);
}

}  // namespace draftsmith
