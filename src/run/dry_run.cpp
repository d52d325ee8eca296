#include "run/dry_run.h"

#include <nlohmann/json.hpp>

#include "checkpoint/run_folder.h"
#include "io/files.h"
#include "io/host.h"
#include "plan/auto_length.h"

namespace draftsmith {

DryRun plan_run(TrainSettings settings, Device& device, int ranks, const HubSettings& hub, Log& log) {
  const MemoryBudget budget{ranks, usable_bytes(device, settings)};
  Job job = Job::read_configs(settings, hub, log);
  refuse_what_cannot_fit(device, settings, job, budget);
  read_data_that_fits(device, settings, job, budget, hub, log);
  const ExecutionPlan execution = plan_execution(device, settings, job, budget);
  const BatchSchedule schedule(settings, job, execution.division());
  // With --gpu-memory the run is meant for another machine, whose host and disk are not known.
  const RunPlan::Host host =
      settings.gpu_bytes ? RunPlan::Host{} : RunFolder(settings.out).host(free_host_memory() / std::min(ranks, 8));
  const RunPlan plan = RunPlan::make(device, settings, execution.shape(device, settings, job, schedule),
                                     schedule.plan(), budget, host, log);
  plan.refuse_small_disk(settings);
  std::string text = plan.to_text(job, execution, schedule);
  if (settings.gpu_bytes && execution.precision.starts_with("fp8")) text.append("\n").append(kAssumesFp8);
  return {text, json_text(plan.to_json(job, execution, schedule))};
}

}  // namespace draftsmith
