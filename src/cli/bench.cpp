#include <format>
#include <nlohmann/json.hpp>

#include "bench/decode.h"
#include "bench/kernels.h"
#include "bench/step.h"
#include "cli/flags.h"
#include "decode/load_target.h"

namespace draftsmith::cli {
namespace {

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

Json to_json(const DecodeTimes& times) {
  Json result = {{"plain_step_ms", 1e3 * times.plain_step_seconds},
                 {"cycle_ms", 1e3 * times.cycle_seconds},
                 {"cycle_in_plain_steps", times.cycle_seconds / times.plain_step_seconds},
                 {"batch", times.batch},
                 {"batch_tokens_per_second", times.batch_tokens_per_second},
                 {"prompt_tokens_per_second", times.prompt_tokens_per_second}};
  add_profile(result, times.profile);
  return result;
}

void print(const DecodeTimes& times, std::ostream& out) {
  out << std::format("{:.2f} ms a plain step; {:.2f} ms to draft and verify a block, or {:.2f} plain steps\n",
                     1e3 * times.plain_step_seconds, 1e3 * times.cycle_seconds,
                     times.cycle_seconds / times.plain_step_seconds);
  out << std::format("{:.0f} tokens/s at batch {}, and {:.0f} tokens/s of prompts\n", times.batch_tokens_per_second,
                     times.batch, times.prompt_tokens_per_second);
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
  add_profile(result, times.profile);
  return result;
}

void print(const StepTimes& times, int64_t tokens, std::ostream& out) {
  out << std::format("{:.1f} ms a step (target {:.1f}, drafter {:.1f}), {:.0f} tokens/s\n", 1e3 * times.step_seconds,
                     1e3 * times.target_seconds, 1e3 * (times.step_seconds - times.target_seconds),
                     static_cast<double>(tokens) / times.step_seconds);
  out << std::format("{:.1f} TFLOP a step, {} of memory, first step {:.2f} s, loss {:.3f}\n", times.flops / 1e12,
                     format_bytes(static_cast<double>(times.peak_bytes)), times.first_step_seconds, times.last_loss);
  print(times.profile, out);
}

void print(const KernelTime& time, std::ostream& out) {
  out << std::format("{:<44}{:>9.3f} ms{:>9.4g} GB/s", time.name, 1e3 * time.seconds, time.bytes / time.seconds / 1e9);
  if (time.flops > 0) out << std::format("{:>9.4g} TFLOP/s", time.flops / time.seconds / 1e12);
  out << '\n';
}

}  // namespace

int run_bench(Arguments arguments, const Console& console) {
  const std::optional<BenchFlags> flags = BenchFlags::parse(arguments, console.out);
  if (!flags) return 0;
  const std::unique_ptr<Device> device = open_machine(flags->machine, console, console.log);
  const TargetConfig target =
      flags->target.empty()
          ? TargetConfig::qwen3_6_27b()
          : TargetConfig::read(locate_model(flags->target, ModelFiles::kWithoutWeights, console.hub, console.log));
  const Precision precision =
      flags->subject == "decode"
          ? choose_decoding_precision(*device, flags->machine.precision, target,
                                      std::vector{benchmark_drafter(target, flags->workload.arch)},
                                      flags->workload.context)
          : Precision::choose(flags->machine.precision, *device, target);
  console.log.info(std::format("precision: {}", precision.name));
  Json result;
  if (flags->subject == "step") {
    const StepTimes times = benchmark_step(*device, target, precision, flags->workload, flags->machine.seed);
    if (!flags->json) print(times, flags->workload.tokens, console.out);
    result = to_json(times, flags->workload.tokens);
  } else if (flags->subject == "decode") {
    const DecodeTimes times = benchmark_decoding(*device, target, precision, flags->workload, flags->machine.seed);
    if (!flags->json) print(times, console.out);
    result = to_json(times);
  } else {
    for (const KernelTime& time : benchmark_kernels(*device, target, precision, flags->workload, flags->machine.seed)) {
      if (!flags->json) print(time, console.out);
      result["kernels"][time.name] = {
          {"ms", 1e3 * time.seconds}, {"gflop", time.flops / 1e9}, {"gb", time.bytes / 1e9}};
    }
  }
  if (!flags->json) return 0;
  result["device"] = device->description();
  result["precision"] = precision.name;
  console.out << result.dump() << '\n';
  return 0;
}

}  // namespace draftsmith::cli
