#include "plan/run_plan.h"

#include <format>
#include <nlohmann/json.hpp>

#include "io/host.h"

namespace draftsmith {
namespace {

// This estimates the host's memory that a GPU's libraries and the loader take once the run has been planned.
constexpr int64_t kGpuHostBytes = 500'000'000;

std::string size(int64_t bytes) { return format_bytes(static_cast<double>(bytes)); }
double gigabytes(int64_t bytes) { return static_cast<double>(bytes) / 1e9; }
std::string table_row(std::string_view name, int64_t bytes) {
  return std::format("  {:<64}{:>10}\n", name, size(bytes));
}

int64_t snapshot_that_fits(const RunShape& shape, bool checkpoints, int64_t left, Log& log) {
  const int64_t snapshot = snapshot_bytes(shape, checkpoints);
  // The extra tenth is for the tensor that is being written.
  if (snapshot + snapshot / 10 <= left) return snapshot;
  log.warn(std::format(
      "training will wait for each save, since a copy to save from needs {} of the host's memory and {} is left",
      size(snapshot), size(left)));
  return 0;
}

}  // namespace

RunPlan RunPlan::make(Device& device, const TrainSettings& settings, RunShape shape, const BatchPlan& steps,
                      const MemoryBudget& budget, const Host& host, Log& log) {
  const OffloadPlan offloading = OffloadPlan::make(device, settings, shape, steps.most_tokens_in_step(), budget);
  shape.offload = offloading.offload;
  const int64_t host_left = std::max<int64_t>(0, host.memory_bytes_free - offloading.host_bytes / budget.ranks_on_host);
  RunPlan plan{.memory = plan_memory(device, shape),
               .bytes_in_use = device.bytes_in_use(),
               .bytes_free = budget.bytes,
               .kept_checkpoints = settings.saving.kept.value_or(2),
               .checkpoint_bytes = draftsmith::checkpoint_bytes(shape),
               .drafter_bytes = 2 * DrafterWeights::sizes(shape.drafter).total(),
               .offloading = offloading};
  if (host.disk_bytes_free != kUnknown)
    plan.disk_bytes_free = host.disk_bytes_free + (host.has_drafter ? plan.drafter_bytes : 0);
  if (!settings.saving.kept && plan.disk_bytes() > plan.disk_bytes_free) {
    plan.kept_checkpoints = 1;
    if (plan.disk_bytes() <= plan.disk_bytes_free)
      log.warn("the disk has room to keep only one checkpoint, so a damaged one would leave no fallback");
  }
  const int64_t spare = budget.bytes - max_bytes(plan.memory);
  if (settings.saving.in_background)
    plan.snapshot_bytes =
        snapshot_that_fits(shape, plan.kept_checkpoints > 0, device.has_own_memory() ? host_left : spare, log);

  // The first of the plans is that of a rank with the target.
  const int64_t beside_target =
      budget.bytes - plan.memory.front().bytes() - (device.has_own_memory() ? 0 : plan.snapshot_bytes);
  plan.replay = ReplayPlan::make(device, settings, shape, steps,
                                 {beside_target - beside_target / 20, host_left - plan.snapshot_bytes}, log);
  shape.replay_pool = plan.replay.pool;
  if (plan.replay.device_bytes() > 0) plan.memory = plan_memory(device, shape);
  const int64_t of_rank = peak_resident_bytes() + plan.snapshot_bytes + plan.replay.pool_bytes -
                          plan.replay.device_bytes() + (device.is_gpu() ? kGpuHostBytes : max_bytes(plan.memory));
  plan.host_bytes = offloading.host_bytes + budget.ranks_on_host * of_rank;
  return plan;
}

void RunPlan::refuse_small_disk(const TrainSettings& settings) const {
  if (disk_bytes() <= disk_bytes_free) return;
  const int64_t fitting = std::max<int64_t>(0, (disk_bytes_free - 2 * drafter_bytes) / checkpoint_bytes - 1);
  throw UserError(
      settings.out.string(),
      std::format("the run needs {} of disk space, and {} is free", size(disk_bytes()), size(disk_bytes_free)),
      disk_bytes_free < 2 * drafter_bytes
          ? "free some, or choose another --out"
          : std::format("free some, choose another --out, or pass --keep-checkpoints {}", fitting));
}

std::string RunPlan::to_text(const Job& job, const ExecutionPlan& execution, const BatchSchedule& schedule) const {
  std::vector<std::string> taps;
  taps.reserve(job.drafter.taps.size());
  for (const int64_t tap : job.drafter.taps) taps.push_back(std::to_string(tap));
  std::string target = job.target.model_type;
  if (const ExpertsSpec* experts = job.target.experts())
    target += std::format(", {} of {} experts for each token", experts->top_k, experts->experts);
  if (!job.target.quantisation.method.empty()) target += ", quantised with " + job.target.quantisation.method;
  std::string text = std::format("target: {}; precision {}\n", target, execution.precision);
  for (const auto& [server, release] : job.target.first_server_releases) {
    if (release.empty())
      text += std::format("note: {} cannot serve a drafter for a {} target\n", server, job.target.model_type);
  }
  if (!job.target.has_known_layers && job.target.first_server_releases.empty())
    text += "note: Draftsmith does not know this architecture, so check that your server runs drafters for it\n";
  text += std::format("drafter: {}, {}, {:.1f} M parameters, taps {}, block {}, mask token {}\n",
                      job.drafter.architecture->kind().title, counted(std::ssize(job.drafter.layers), "layer"),
                      static_cast<double>(DrafterWeights::sizes(job.drafter).total()) / 1e6, join(taps, ","),
                      job.drafter.block_size, job.drafter.mask_token);
  text += std::format("plan: {} of up to {} tokens, {} tokens in all, from {}, {} more held out; learning rate {}\n",
                      counted(schedule.plan().steps(), "step"), job.batch_tokens, schedule.plan().tokens(),
                      counted(std::ssize(job.samples.train), "sample"), job.samples.held_out.size(), job.learning_rate);
  const Method method = job.method();
  text += std::format("method: optimizer {}, loss {}, labels {}, position weights {}\n", *method.optimizer,
                      *method.loss, *method.labels, *method.position_weights);
  text += std::format("passes: up to {} tokens and {} anchors\n", execution.micro_batch_tokens,
                      execution.micro_batch_anchors);
  text += replay.to_text() + offloading.to_text();
  if (execution.prefix_cache_tokens == 0) text += "prefix cache: off, since the memory has no room for it\n";
  if (execution.layout.ranks() > 1)
    text += std::format("layout: {} on {} ranks, {}\n", execution.layout.name(), execution.layout.ranks(),
                        execution.why_layout);
  for (const MemoryPlan& rank : memory) {
    text += std::format("memory for {}:\n", rank.rank);
    for (const MemoryPlan::Part& part : rank.parts) text += table_row(part.name, part.bytes);
    text += table_row("in use already", bytes_in_use);
    text += table_row(std::format("in all, of {}", size(bytes_in_use + bytes_free)), bytes_in_use + rank.bytes());
  }
  text += "host memory: " + size(host_bytes);
  if (snapshot_bytes > 0)
    text += std::format(", with {} for the copy that saves are written from", size(snapshot_bytes));
  text += '\n';
  text += "disk: up to " + size(disk_bytes());
  if (disk_bytes_free != kUnknown) text += std::format(", of {} free", size(disk_bytes_free));
  return text + std::format("; a checkpoint is {} ({} kept), the drafter {}", size(checkpoint_bytes), kept_checkpoints,
                            size(drafter_bytes));
}

Json RunPlan::to_json(const Job& job, const ExecutionPlan& execution, const BatchSchedule& schedule) const {
  Json json = {{"status", "planned"},
               {"steps", schedule.plan().steps()},
               {"tokens", schedule.plan().tokens()},
               {"samples", job.samples.train.size()},
               {"batch_tokens", job.batch_tokens},
               {"micro_batch_tokens", execution.micro_batch_tokens},
               {"micro_batch_anchors", execution.micro_batch_anchors},
               {"prefix_cache", execution.prefix_cache_tokens > 0},
               {"precision", execution.precision},
               {"ranks", execution.layout.ranks()},
               {"layout", execution.layout.name()},
               {"planned_peak_gb", gigabytes(peak_bytes())},
               {"planned_host_gb", gigabytes(host_bytes)},
               {"offload", offloading.to_json()},
               {"replay_window", replay.window},
               {"replay_pool_gb", gigabytes(replay.pool_bytes)},
               {"snapshot_gb", gigabytes(snapshot_bytes)},
               {"checkpoint_gb", gigabytes(checkpoint_bytes)},
               {"disk_gb", gigabytes(disk_bytes())}};
  for (const MemoryPlan& rank : memory) {
    for (const MemoryPlan::Part& part : rank.parts)
      json["memory"].push_back({{"for", rank.rank}, {"part", part.name}, {"gb", gigabytes(part.bytes)}});
  }
  return json;
}

}  // namespace draftsmith
