#include "bench/step.h"

#include <algorithm>
#include <format>
#include <optional>

#include "core/stopwatch.h"
#include "plan/execution_plan.h"

namespace draftsmith {
namespace {

class TimedTarget final : public FeatureSource {
 public:
  TimedTarget(Device& device, FeatureSource& target) : device_(device), target_(target) {}

  void expect(std::span<const Batch* const> batches) override {
    passes_.clear();
    target_.expect(batches);
  }
  void compute_features(const Batch& batch, const Tensor& features) override {
    running_ = true;
    std::unique_ptr<Event> start = device_.record();
    target_.compute_features(batch, features);
    passes_.emplace_back(std::move(start), device_.record());
    running_ = false;
  }
  int64_t feature_width() const override { return target_.feature_width(); }

  bool running() const { return running_; }
  double last_seconds() const {
    double seconds = 0;
    for (const auto& [start, end] : passes_) seconds += end->seconds_since(*start);
    return seconds;
  }

 private:
  Device& device_;
  FeatureSource& target_;
  bool running_ = false;
  std::vector<std::pair<std::unique_ptr<Event>, std::unique_ptr<Event>>> passes_;  // of the last step
};

// Splits the step and offloads as training would under this cap.
RunShape plan_as_training(Device& device, const Job& job, const Precision& precision, const Workload& workload,
                          BatchPlan::Settings& batching, OffloadPlan& offloading, Log& log) try {
  TrainSettings settings;
  settings.gpu_bytes = workload.gpu_bytes;
  settings.anchor_rate = workload.anchor_rate;
  settings.steps = batching.steps;
  settings.max_length = workload.document_length;
  settings.check_target = false;
  settings.machine.precision = precision.name;
  settings.machine.prefix_cache = false;
  settings.machine.seed = batching.seed;
  const MemoryBudget budget{1, usable_bytes(device, settings), usable_host_bytes(device, settings, 1)};
  const ExecutionPlan execution = plan_execution(device, settings, job, budget);
  batching = job.batching(settings, execution.division());
  RunShape shape = execution.shape(device, settings, job, BatchSchedule(settings, job, execution.division()));
  offloading = OffloadPlan::make(device, settings, shape, job.batch_tokens, budget);
  shape.offload = offloading.offload;
  log.info(std::format("{}passes: up to {} tokens and {} anchors", offloading.to_text(), execution.micro_batch_tokens,
                       execution.micro_batch_anchors));
  return shape;
} catch (const UserError& error) {
  // Training's remedies name flags that the benchmark lacks.
  throw UserError("--gpu-memory", error.fault(), "pass more, or a smaller --document-length or --precision");
}

}  // namespace

StepTimes benchmark_step(Device& device, const TargetConfig& config, const Precision& precision,
                         const Workload& workload, uint64_t seed, Log& log) {
  const Method method = workload.method.or_else(Method::of_paper());
  const std::vector<Sample> samples = workload.documents(config.vocabulary, seed);
  const Job job{.target = config,
                .drafter = benchmark_drafter(config, workload),
                .objective = Objective::of(method),
                .optimizer = {.muon = method.optimizer == "muon"},
                .samples = {.train = views_of(samples)},
                .batch_tokens = workload.tokens};
  BatchPlan::Settings batching = workload.batching(seed);
  RunShape shape = RunShape::of({}, job, precision, {}, {.anchors = INT32_MAX});
  shape.chunk_tokens = INT32_MAX;
  OffloadPlan offloading;
  if (workload.gpu_bytes && !device.has_own_memory())
    throw UserError("--gpu-memory", "is for a GPU, but the device is the CPU", "leave it out");
  if (workload.gpu_bytes) shape = plan_as_training(device, job, precision, workload, batching, offloading, log);
  const BatchPlan plan(job.samples.train, batching);
  const int64_t steps = workload.warm_up_steps + workload.steps;

  Target target(device, config, TargetFormats::of(precision), shape.target_layers(), {shape.offload, nullptr});
  OnlineFeatures online(target, shape.features(), shape.chunk_tokens, plan.bounds(), shape.offload.batches_ahead);
  TimedTarget timed_target(device, online);
  DrafterParameters drafter(device, job.drafter, precision, 0, 1, shape.offload.optimizer);
  Communicator alone(device);
  Trainer trainer(timed_target, target.embedding_and_head(), drafter, alone,
                  {job.optimizer, TrainSettings().noise, shape.bounds.anchors, job.objective});
  BatchBounds bounds = plan.bounds();
  const Batch largest = largest_batch(bounds, job.drafter.tokens_per_pass());
  const Device::Needs needs = device.measure([&] {
    trainer.compute_gradients(std::vector(plan.micro_batches(0).size(), largest));
    trainer.optimizer().dry_run_update();
  });
  // A dry run has the target run the batches ahead along with every batch, and a real step only once.
  const double flops_ahead =
      static_cast<double>(shape.offload.batches_ahead * std::ssize(plan.micro_batches(0))) *
      device.measure([&] { target.forward(largest.tokens, ForwardPass::packed(device, largest)); }).flops;
  bounds.anchors = std::min(bounds.anchors, shape.bounds.anchors);
  device.reserve_arena(workload.gpu_bytes ? device.measure([&] { trainer.run_largest_step(bounds); }).arena_bytes
                                          : needs.arena_bytes);
  target.randomise(seed);
  drafter.randomise(seed);

  StepTimes times{.flops = needs.flops - flops_ahead, .offloading = offloading};
  std::optional<ImposedRouting> routing;
  const auto impose_routing = [&](bool skewed) {
    target.impose_routing(routing.emplace(device, *config.experts(), bounds.rows, skewed, seed).logits);
    times.loads.push_back(routing->load);
  };
  if (config.experts() != nullptr) impose_routing(false);

  // Runs one training step, and returns the seconds that the optimiser's update took.
  const auto run_step = [&](int64_t index) {
    const Trainer::StepResult result = trainer.compute_gradients(plan.micro_batches(index));
    times.last_loss = result.loss;
    const std::unique_ptr<Event> before = device.record();
    trainer.optimizer().apply(1e-5F, result.squared_norm);
    return device.record()->seconds_since(*before);
  };
  std::vector<double> update_seconds;
  std::vector<double> step_seconds;
  std::vector<double> target_seconds;
  for (int64_t index = 0; index < steps; ++index) {
    const Stopwatch watch;
    const double of_update = run_step(index);
    const double seconds = watch.seconds();
    if (index == 0) times.first_step_seconds = seconds;
    if (index < workload.warm_up_steps) continue;
    step_seconds.push_back(seconds);
    update_seconds.push_back(of_update);
    target_seconds.push_back(timed_target.last_seconds());
  }
  times.step_seconds = median(step_seconds);
  times.target_seconds = median(target_seconds);
  times.update_seconds = median(update_seconds);
  times.peak_bytes = device.bytes_in_use();
  if (workload.profile)
    times.profile = profile_operations(
        device, [&] { return timed_target.running() ? "target" : "drafter"; }, [&] { run_step(steps); });

  if (config.experts() == nullptr) return times;
  impose_routing(true);
  target_seconds.clear();
  for (int64_t index = workload.warm_up_steps; index < steps; ++index) {
    run_step(index);
    target_seconds.push_back(timed_target.last_seconds());
  }
  times.skewed_target_seconds = median(target_seconds);
  return times;
}

}  // namespace draftsmith
