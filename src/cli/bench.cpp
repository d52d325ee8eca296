#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "bench/decode.h"
#include "bench/kernels.h"
#include "bench/settings.h"
#include "bench/step.h"
#include "cli/parse.h"
#include "commands/devices.h"
#include "decode/load_target.h"
#include "model/drafter/served.h"

namespace draftsmith::cli {
namespace {

constexpr Usage kBenchUsage{
    "bench", "Time a training step, its main kernels, or decoding, on random weights at a model's true shapes.",
    R"(  draftsmith bench step --precision fp8 --profile
  draftsmith bench kernels --kernels portable
  draftsmith bench decode --context 4096 --batch 64
)",
    "subject preset target precision"};

void add_profile(Json& result, std::span<const OperationTime> profile) {
  for (const OperationTime& operation : profile) {
    result["profile"].push_back(
        {{"operation", operation.name}, {"calls", operation.calls}, {"ms", 1e3 * operation.seconds}});
  }
}

void print(std::span<const OperationTime> profile, std::ostream& out) {
  for (const OperationTime& operation : profile) {
    out << std::format("  {:<34}{:>5} calls{:>10.2f} ms", operation.name, operation.calls, 1e3 * operation.seconds);
    if (operation.flops > 0) out << std::format("{:>9.4g} TFLOP/s", operation.flops / operation.seconds / 1e12);
    out << '\n';
  }
}

// The first line is a summary, and the others give each expert's tokens.
void print(const ExpertLoad& load, std::ostream& out) {
  if (load.tokens.empty()) return;
  constexpr size_t kPerLine = 16;
  const auto [least, most] = std::ranges::minmax(load.tokens);
  out << std::format("  {} routing gives each of {} experts from {} to {} tokens:", load.routing, load.tokens.size(),
                     least, most);
  for (size_t expert = 0; expert < load.tokens.size(); ++expert)
    out << std::format("{}{:>6}", expert % kPerLine == 0 ? "\n  " : "", load.tokens[expert]);
  out << '\n';
}

void add_load(Json& result, const ExpertLoad& load) {
  if (!load.tokens.empty()) result["expert_load"][load.routing] = load.tokens;
}

Json to_json(const DecodeTimes& times) {
  Json result = {{"plain_step_ms", 1e3 * times.plain_step_seconds},
                 {"cycle_ms", 1e3 * times.cycle_seconds},
                 {"cycle_in_plain_steps", times.cycle_seconds / times.plain_step_seconds},
                 {"batch", times.batch},
                 {"batch_tokens_per_second", times.batch_tokens_per_second},
                 {"prompt_tokens_per_second", times.prompt_tokens_per_second}};
  if (times.batch_cycle_seconds > 0) result["batch_cycle_ms"] = 1e3 * times.batch_cycle_seconds;
  add_load(result, times.load);
  add_profile(result, times.profile);
  return result;
}

void print(const DecodeTimes& times, std::ostream& out) {
  out << std::format("{:.2f} ms a plain step; {:.2f} ms to draft and verify a block, or {:.2f} plain steps\n",
                     1e3 * times.plain_step_seconds, 1e3 * times.cycle_seconds,
                     times.cycle_seconds / times.plain_step_seconds);
  out << std::format("{:.0f} tokens/s at batch {}, and {:.0f} tokens/s of prompts\n", times.batch_tokens_per_second,
                     times.batch, times.prompt_tokens_per_second);
  if (times.batch_cycle_seconds > 0)
    out << std::format("{:.2f} ms to draft and verify a block for the whole batch\n", 1e3 * times.batch_cycle_seconds);
  print(times.load, out);
  print(times.profile, out);
}

Json to_json(const StepTimes& times, int64_t tokens) {
  Json result = {{"ms_per_step", 1e3 * times.step_seconds},
                 {"target_ms", 1e3 * times.target_seconds},
                 {"drafter_ms", 1e3 * (times.step_seconds - times.target_seconds)},
                 {"optimizer_ms", 1e3 * times.update_seconds},
                 {"tokens_per_second", static_cast<double>(tokens) / times.step_seconds},
                 {"tflop_per_step", times.flops / 1e12},
                 {"peak_gb", static_cast<double>(times.peak_bytes) / 1e9},
                 {"first_step_s", times.first_step_seconds},
                 {"loss", times.last_loss}};
  if (times.offloading.offload.any()) result["offload"] = times.offloading.to_json();
  if (!times.loads.empty()) result["skewed_target_ms"] = 1e3 * times.skewed_target_seconds;
  for (const ExpertLoad& load : times.loads) add_load(result, load);
  add_profile(result, times.profile);
  return result;
}

void print(const StepTimes& times, int64_t tokens, std::ostream& out) {
  out << std::format("{:.1f} ms a step (target {:.1f}, drafter {:.1f}), {:.0f} tokens/s\n", 1e3 * times.step_seconds,
                     1e3 * times.target_seconds, 1e3 * (times.step_seconds - times.target_seconds),
                     static_cast<double>(tokens) / times.step_seconds);
  out << std::format("{:.1f} TFLOP a step, {} of memory, first step {:.2f} s, loss {:.3f}\n", times.flops / 1e12,
                     format_bytes(static_cast<double>(times.peak_bytes)), times.first_step_seconds, times.last_loss);
  if (!times.loads.empty())
    out << std::format("with skewed routing, the target takes {:.1f} ms\n", 1e3 * times.skewed_target_seconds);
  for (const ExpertLoad& load : times.loads) print(load, out);
  print(times.profile, out);
}

void print(const KernelTime& time, std::ostream& out) {
  out << std::format("{:<44}{:>9.3f} ms{:>9.4g} GB/s", time.name, 1e3 * time.seconds, time.bytes / time.seconds / 1e9);
  if (time.flops > 0) out << std::format("{:>9.4g} TFLOP/s", time.flops / time.seconds / 1e12);
  out << '\n';
  print(time.load, out);
}

}  // namespace

int run_bench(Arguments arguments, const Console& console) {
  BenchSettings settings;
  SettingTable table = table_of(settings);
  const std::optional<Output> output = parse(kBenchUsage, table, arguments, console.out);
  if (!output) return 0;
  const std::unique_ptr<Device> device = open_machine(settings.machine, console, console.log);
  check_kernels(*device, settings.machine, settings.subject != "decode", console, console.log);
  const TargetConfig target = settings.target.empty()
                                  ? TargetConfig::preset(settings.preset)
                                  : TargetConfig::read_shapes(locate_model(settings.target, ModelFiles::kWithoutWeights,
                                                                           console.hub, console.log));
  const Precision precision =
      settings.subject == "decode"
          ? choose_decoding_precision(*device, settings.machine.precision, target,
                                      std::vector{ServedDrafter::maker(benchmark_drafter(target, settings.workload))},
                                      settings.workload.context, "--context")
          : Precision::choose(settings.machine.precision, *device, target);
  console.log.info(std::format("precision: {}", precision.name));
  Json result;
  if (settings.subject == "step") {
    const StepTimes times =
        benchmark_step(*device, target, precision, settings.workload, settings.machine.seed, console.log);
    if (!output->json) print(times, settings.workload.tokens, console.out);
    result = to_json(times, settings.workload.tokens);
  } else if (settings.subject == "decode") {
    const DecodeTimes times = benchmark_decoding(*device, target, precision, settings.workload, settings.machine.seed);
    if (!output->json) print(times, console.out);
    result = to_json(times);
  } else {
    for (const KernelTime& time :
         benchmark_kernels(*device, target, precision, settings.workload, settings.machine.seed)) {
      if (!output->json) print(time, console.out);
      result["kernels"][time.name] = {
          {"ms", 1e3 * time.seconds}, {"gflop", time.flops / 1e9}, {"gb", time.bytes / 1e9}};
      add_load(result, time.load);
    }
  }
  if (!output->json) return 0;
  result["device"] = device->description();
  result["precision"] = precision.name;
  console.print_json(result);
  return 0;
}

}  // namespace draftsmith::cli
