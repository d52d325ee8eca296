#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>
#include <ostream>

#include "cli/parse.h"
#include "commands/devices.h"
#include "doctor/findings.h"
#include "io/library.h"

namespace draftsmith::cli {
namespace {

using doctor::Finding;
using doctor::Findings;
using enum Finding::Verdict;

constexpr Usage kDoctorUsage{"doctor",
                             "Check the driver, the GPUs, the libraries, the caches, the disk and the kernels.",
                             R"(  draftsmith doctor
  draftsmith doctor --device cuda:1 --out /scratch/runs --json
)",
                             "device out", Usage::Config::kNone};

Findings examine_device(MachineSettings machine, bool has_gpu, const Console& console) try {
  // Falling back to the CPU would hide the fault that this command is there to find.
  if (machine.device == "auto") machine.device = has_gpu ? "cuda" : "cpu";
  machine.tune = false;
  std::ostream nowhere(nullptr);
  Log silent(nowhere);
  const std::unique_ptr<Device> device = open_machine(machine, console, silent);
  Findings findings = doctor::examine_kernels(*device);
  findings.insert(findings.begin(), {"device", device->description()});
  return findings;
} catch (const UserError& error) {
  return {{"device", std::string(error.fault()), kFault, std::string(error.remedy())}};
}

}  // namespace

int run_doctor(Arguments arguments, const Console& console) {
  MachineSettings machine;
  std::filesystem::path out = ".";
  SettingTable settings;
  settings.add("out", &out, "The folder that runs will be written to");
  add_device_settings(settings, machine);
  const std::optional<Output> output = parse(kDoctorUsage, settings, arguments, console.out);
  if (!output) return 0;
  Json all = Json::array();
  int faults = 0;
  Log table(console.out);
  // Findings are printed as they come, so that the earlier ones stay visible if the driver hangs.
  const auto report = [&](const Findings& findings) {
    for (const auto& [subject, text, verdict, remedy] : findings) {
      const std::string_view word = verdict == kGood ? "ok" : verdict == kNote ? "note" : "fault";
      faults += verdict == kFault ? 1 : 0;
      all.push_back({{"subject", subject},
                     {"verdict", word},
                     {"text", text},
                     {"remedy", remedy.empty() ? Json() : Json(remedy)}});
      if (output->json) continue;
      table.info(std::format("{:<6}{:<18} {}", word, subject, text));
      if (!remedy.empty()) table.info(std::format("{:25}remedy: {}", "", remedy));
    }
  };
  report({{"Draftsmith", std::format("{}, at {}", DRAFTSMITH_VERSION, program_file().string())}});
  report(doctor::examine_host(console.hub, console.cache, out));
  const NvidiaDriver driver = NvidiaDriver::ask();
  report(doctor::examine_gpus(driver, doctor::built_architectures()));
  report(doctor::examine_libraries(driver.gpus));
  report(examine_device(machine, !driver.gpus.empty(), console));
  if (output->json) {
    console.print_json({{"faults", faults}, {"findings", all}});
  } else {
    table.info(faults == 0 ? "no faults" : counted(faults, "fault"));
  }
  return faults == 0 ? 0 : 2;
}

}  // namespace draftsmith::cli
