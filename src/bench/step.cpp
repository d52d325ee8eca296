#include "bench/step.h"

#include <algorithm>
#include <optional>

#include "core/stopwatch.h"
#include "features/online_features.h"
#include "job/settings.h"
#include "train/trainer.h"

namespace draftsmith {
namespace {

class TimedTarget final : public FeatureSource {
 public:
  TimedTarget(Device& device, FeatureSource& target) : device_(device), target_(target) {}

  void compute_features(const Batch& batch, const Tensor& features) override {
    running_ = true;
    start_ = device_.record();
    target_.compute_features(batch, features);
    end_ = device_.record();
    running_ = false;
  }
  int64_t feature_width() const override { return target_.feature_width(); }

  bool running() const { return running_; }
  double last_seconds() const { return end_->seconds_since(*start_); }

 private:
  Device& device_;
  FeatureSource& target_;
  bool running_ = false;
  std::unique_ptr<Event> start_;
  std::unique_ptr<Event> end_;
};

}  // namespace

StepTimes benchmark_step(Device& device, const TargetConfig& config, const Precision& precision,
                         const Workload& workload, uint64_t seed) {
  const DrafterConfig drafter_config = benchmark_drafter(config, workload);
  const Method method = workload.method.or_else(Method::of_paper());
  const Objective objective = Objective::of(method);
  const std::vector<Sample> samples = workload.documents(config.vocabulary, seed);
  const std::vector<SampleView> views = views_of(samples);
  const BatchPlan plan(views, workload.batching(seed));
  const int64_t steps = workload.warm_up_steps + workload.steps;

  const FeatureSpec features{drafter_config.taps, objective.needs_teacher()};
  Target target(device, config, precision, features);
  OnlineFeatures online(target, features);
  TimedTarget timed_target(device, online);
  DrafterParameters drafter(device, drafter_config, precision);
  Communicator alone(device);
  Trainer trainer(
      timed_target, target.embedding_and_head(), drafter, alone,
      {.optimizer = {.muon = method.optimizer == "muon"}, .noise = TrainSettings().noise, .objective = objective});
  const Device::Needs needs = device.measure([&] {
    trainer.compute_gradients(std::vector{largest_batch(plan.bounds(), drafter_config.tokens_per_pass())});
    trainer.optimizer().dry_run_update();
  });
  device.reserve_arena(needs.arena_bytes);
  target.randomise(seed);
  drafter.randomise(seed);

  StepTimes times{.flops = needs.flops};
  std::optional<ImposedRouting> routing;
  const auto impose_routing = [&](bool skewed) {
    target.impose_routing(routing.emplace(device, *config.experts(), workload.tokens, skewed, seed).logits);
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
