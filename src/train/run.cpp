#include "train/run.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <future>

#include "core/stopwatch.h"
#include "model/drafter/files.h"
#include "model/target/target.h"

namespace draftsmith {
namespace {

void describe(const Job& job, const BatchPlan& plan, Log& log) {
  std::string taps;
  for (const int64_t tap : job.drafter.taps) taps += std::format("{}{}", taps.empty() ? "" : ",", tap);
  log.info(std::format("target: {}, {} of {} layers{}; precision {}", job.target.model_type,
                       job.drafter.taps.back() + 1, job.target.layers.size(),
                       job.checkpoint ? "" : ", with random weights", job.precision.name));
  log.info(std::format("drafter: {} layers, {:.1f} M parameters, taps {}, block {}, mask token {}",
                       job.drafter.layers.size(), static_cast<double>(DrafterWeights::sizes(job.drafter).total()) / 1e6,
                       taps, job.drafter.block_size, job.drafter.mask_token));
  log.info(std::format("plan: {} steps of up to {} tokens from {} samples, {} more held out; learning rate {}",
                       plan.steps(), job.batching.batch_tokens, job.samples.train.size(), job.samples.held_out.size(),
                       job.learning_rate));
}

class Loop {
 public:
  Loop(const TrainSettings& settings, const Job& job, const BatchPlan& plan, RunFolder& folder, Log& log)
      : settings_(settings), job_(job), plan_(plan), folder_(folder), log_(log) {}

  void run(Trainer& trainer, Evaluator& evaluator, RunSummary& summary) {
    const int64_t steps = plan_.steps();
    const int64_t eval_every = settings_.eval_every.value_or(std::max<int64_t>(200, ceil_div(steps, 20)));
    const auto prepare = [this](int64_t index) {
      return std::async(std::launch::async, &BatchPlan::micro_batches, &plan_, index);
    };
    std::future<std::vector<Batch>> next = prepare(0);
    for (int64_t step = 1; step <= steps; ++step) {
      const Stopwatch watch;
      const std::vector<Batch> batches = next.get();
      if (step < steps) next = prepare(step);
      StepMetrics metrics{.step = step,
                          .epoch = plan_.epoch_of(step - 1) + 1,
                          .learning_rate = learning_rate_at(step, steps, job_.learning_rate, settings_.warm_up)};
      for (const Batch& batch : batches) metrics.tokens += batch.rows();
      metrics.result = trainer.step(batches, step, metrics.learning_rate);
      metrics.seconds = watch.seconds();
      refuse_divergence(metrics);
      if (!evaluator.empty() && (step == steps || (eval_every > 0 && step % eval_every == 0)))
        metrics.held_out = evaluator.evaluate();
      report(metrics);
      if (step == 1) summary.first_step_seconds = metrics.seconds;
      summary.last_step = metrics;
    }
    summary.tokens_per_second = tokens_ / seconds_;
  }

 private:
  static void refuse_divergence(const StepMetrics& metrics) {
    if (std::isfinite(metrics.result.loss) && std::isfinite(metrics.result.gradient_norm)) return;
    throw UserError(
        std::format("step {}", metrics.step),
        std::format("the loss is {} and the gradient's norm {}", metrics.result.loss, metrics.result.gradient_norm),
        metrics.step == 1 ? "check that the target's weights are finite" : "lower --lr");
  }

  void report(const StepMetrics& metrics) {
    folder_.record(metrics);
    tokens_ += static_cast<double>(metrics.tokens);
    seconds_ += metrics.seconds;
    const double left = (static_cast<double>(plan_.tokens()) - tokens_) * since_start_.seconds() / tokens_;
    log_.progress(std::format("step {}/{}  loss {:.3f}  {:.0f} tokens/s  {} left", metrics.step, plan_.steps(),
                              metrics.result.loss, tokens_ / seconds_, format_duration(left)));
    if (metrics.held_out) {
      log_.info(std::format("step {}: held-out loss {:.3f}, acceptance length {:.3f}", metrics.step,
                            metrics.held_out->loss, metrics.held_out->acceptance_length));
    }
  }

  const TrainSettings& settings_;
  const Job& job_;
  const BatchPlan& plan_;
  RunFolder& folder_;
  Log& log_;
  Stopwatch since_start_;
  double tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace

RunSummary train_drafter(const TrainSettings& settings, Device& device, const HubSettings& hub, Log& log) {
  RunFolder folder(settings.out);
  const Job job = Job::prepare(settings, device, hub, log);
  const BatchPlan plan(job.samples.train, job.batching);
  describe(job, plan, log);

  // All memory is taken before any weight is read, so that a run which cannot fit stops at once.
  Target target(device, job.target, job.drafter.taps, job.precision);
  DrafterParameters drafter(device, job.drafter, job.precision);
  Trainer trainer(target, drafter, settings.optimizer, settings.noise);
  Evaluator evaluator(target, drafter, job.samples.held_out, plan.bounds());
  device.reserve_stack(trainer.rehearse(evaluator.bounds()).stack_bytes);
  folder.start(settings, job);

  const Stopwatch loading;
  if (job.checkpoint) {
    target.load(*job.checkpoint, log);
  } else {
    target.randomise(settings.machine.seed);
  }
  RunSummary summary{.load_seconds = loading.seconds(), .drafter = folder.drafter()};
  drafter.randomise(settings.machine.seed);

  Loop(settings, job, plan, folder, log).run(trainer, evaluator, summary);
  export_drafter(drafter, summary.drafter);
  log.info(std::format("wrote the drafter to {}", summary.drafter.string()));
  return summary;
}

}  // namespace draftsmith
