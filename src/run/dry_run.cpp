#include "run/dry_run.h"

#include <format>
#include <nlohmann/json.hpp>

#include "checkpoint/run_folder.h"
#include "io/files.h"
#include "io/host.h"
#include "plan/auto_length.h"
#include "plan/time_estimate.h"

namespace draftsmith {

DryRun plan_run(TrainSettings settings, Device& device, int ranks, const HubSettings& hub, Log& log) {
  const int ranks_on_host = std::min(ranks, 8);
  const MemoryBudget budget{ranks, usable_bytes(device, settings), usable_host_bytes(device, settings, ranks_on_host),
                            ranks_on_host};
  Job job = Job::read_configs(settings, hub, log);
  refuse_what_cannot_fit(device, settings, job, budget);
  read_data_that_fits(device, settings, job, budget, hub, log);
  const ExecutionPlan execution = plan_execution(device, settings, job, budget);
  const BatchSchedule schedule(settings, job, execution.division());
  // With --gpu-memory the run is meant for another machine, whose host and disk are not known.
  const RunPlan::Host host =
      settings.gpu_bytes ? RunPlan::Host{} : RunFolder(settings.out).host(free_host_memory() / ranks_on_host);
  const RunShape shape = execution.shape(device, settings, job, schedule);
  const RunPlan plan = RunPlan::make(device, settings, shape, schedule.plan(), budget, host, log);
  plan.refuse_small_disk(settings);
  const DeviceRates rates = DeviceRates::for_plan(device, settings, shape.precision.activations);
  const double seconds = TimeEstimate(device, shape, rates).run_seconds(schedule, plan.replay.uses_per_pass()) +
                         plan.offloading.extra_seconds * static_cast<double>(schedule.plan().steps());
  std::string text = std::format("{}\ntime: about {} for the steps and validations, at the rates of {}",
                                 plan.to_text(job, execution, schedule), format_duration(seconds), rates.whose);
  if (settings.gpu_bytes && execution.precision.starts_with("fp8")) text.append("\n").append(kAssumesFp8);
  Json json = plan.to_json(job, execution, schedule);
  json["estimated_hours"] = seconds / 3600;
  return {text, json_text(json)};
}

}  // namespace draftsmith
