#include "run/loop.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <future>
#include <utility>

namespace draftsmith {
namespace {

constexpr int kMaxSkippedInARow = 8;
constexpr size_t kMaxRowsPerMessage = 10;

std::string name_rows(std::span<const std::string> rows) {
  const std::string first = join(rows.first(std::min(rows.size(), kMaxRowsPerMessage)), ", ");
  return rows.size() > kMaxRowsPerMessage
             ? std::format("{} and {} more in metrics.jsonl", first, rows.size() - kMaxRowsPerMessage)
             : first;
}

}  // namespace

Loop::Outcome Loop::run(int64_t step) {
  const BatchPlan& plan = p_.schedule.plan();
  const int64_t start = step;
  const auto prepare = [&] { return std::async(std::launch::async, &BatchPlan::micro_batches, &plan, step); };
  if (step == 0 && p_.schedule.evaluates_start()) validate_start();
  waited_before_ = p_.process_group.seconds_waited();
  std::future<std::vector<Batch>> next;
  if (step < plan.steps()) next = prepare();
  while (step < plan.steps()) {
    p_.process_group.enter(std::format("training step {}", ++step), Watchdog::Pace::kSteady);
    const Stopwatch watch;
    const std::vector<Batch> batches = next.get();
    if (step < plan.steps()) next = prepare();
    StepMetrics metrics{.step = step,
                        .epoch = plan.epoch_of(step - 1) + 1,
                        .learning_rate = p_.settings.schedule.rate_at(step, plan.steps(), p_.job.learning_rate)};
    const Orders orders = train(batches, metrics);
    metrics.seconds += watch.seconds();
    if (step == start + 1) outcome_.first_step_seconds = metrics.seconds;
    if (p_.schedule.evaluates_after(step)) {
      p_.process_group.enter(std::format("validating after step {}", step), Watchdog::Pace::kSteady);
      p_.trainer.optimizer().await_weights();
      metrics.held_out = p_.validator.evaluate(p_.schedule.held_out());
      save(step, [&] { p_.saver.save_if_best(step, metrics.held_out, sources_of(p_.settings)); });
      waited_before_ = p_.process_group.seconds_waited();
    }
    report(metrics);
    count_skipped_step(metrics);
    p_.saver.throw_any_failure();
    const int64_t every = p_.settings.saving.every_steps;
    checkpoint_due_ = checkpoint_due_ || orders.checkpoint || (every > 0 && step % every == 0);
    if (orders.stop && !metrics.skipped()) break;
  }
  if (step < plan.steps()) p_.log.info(std::format("stopping: saving step {}", step));
  if (step > start) {
    save_checkpoint(step);
  } else if (p_.schedule.evaluates_after(step)) {
    p_.saver.save_if_best(step, p_.validator.evaluate(p_.schedule.held_out()), sources_of(p_.settings));
  } else {
    p_.saver.save_if_best(step, {}, sources_of(p_.settings));
  }
  p_.process_group.enter(std::format("saving step {}", step), Watchdog::Pace::kAny);
  p_.saver.finish();
  outcome_.step = step;
  return outcome_;
}

void Loop::validate_start() {
  p_.process_group.enter("validating the drafter of --init", Watchdog::Pace::kAny);
  const Validator::Result result = p_.validator.evaluate(p_.schedule.held_out());
  save(0, [&] { p_.saver.save_if_best(0, result, sources_of(p_.settings)); });
  log_validation(0, result);
}

void Loop::log_validation(int64_t step, const Validator::Result& result) {
  p_.log.info(std::format("step {}: held-out loss {:.3f}, acceptance length {:.3f}", step, result.loss,
                          result.acceptance_length));
  if (p_.job.data.sources.names.size() < 2) return;
  for (const auto& [source, length] : result.acceptance_by_source)
    p_.log.info(std::format("  {:.3f} on {}", length, source));
}

Loop::Orders Loop::train(std::span<const Batch> batches, StepMetrics& metrics) {
  for (const Batch& batch : batches) {
    metrics.tokens += batch.rows();
    metrics.supervised_tokens += std::ranges::count(batch.loss_mask, 1);
    metrics.samples += std::ssize(batch.document_offsets) - 1;
  }
  if (!p_.job.features) metrics.target_tokens = target_tokens(batches);
  // Every rank that runs the target reads the common prefixes once.
  if (metrics.step == 1) metrics.target_tokens += p_.schedule.bounds().common_rows * p_.layout.ranks_with_target();
  const Trainer::StepResult result = p_.trainer.compute_gradients(batches);
  metrics.loss = result.mean_loss();
  metrics.gradient_norm = std::sqrt(result.squared_norm);

  // This all-reduce comes before the update, since afterwards it would queue behind the broadcast of the new weights.
  const double minutes = p_.settings.saving.every_minutes;
  const bool is_leader = p_.drafters.is_leader();
  const bool checkpoint_wanted =
      is_leader && !checkpoint_due_ && minutes > 0 && since_checkpoint_.seconds() >= 60 * minutes;
  const double waited =
      p_.process_group.seconds_waited() - std::exchange(waited_before_, p_.process_group.seconds_waited());
  const std::vector<float> sums = p_.drafters.all_reduce_sum(
      {is_leader && p_.stop.requested ? 1.0F : 0.0F, checkpoint_wanted ? 1.0F : 0.0F, static_cast<float>(waited)});
  metrics.waiting_seconds = sums[2] / static_cast<float>(p_.drafters.size());

  if (result.finite()) {
    // The previous step's checkpoint is saved only now, when its weights are known to give a finite gradient.
    if (checkpoint_due_) metrics.seconds = -save_checkpoint(metrics.step - 1);
    p_.process_group.enter(std::format("training step {}", metrics.step), Watchdog::Pace::kSteady);
    p_.trainer.optimizer().apply(metrics.learning_rate, result.squared_norm);
  } else {
    metrics.skipped_rows = find_bad_rows(metrics.step);
  }
  return {.stop = sums[0] > 0, .checkpoint = sums[1] > 0};
}

// Returns the rows that make a step not finite, by running each sample alone. In a split layout the target ranks cannot
// leave the schedule, so all the step's rows are returned.
std::vector<std::string> Loop::find_bad_rows(int64_t step) {
  const BatchPlan& plan = p_.schedule.plan();
  const SampleIndices all = plan.samples_of(step - 1);
  SampleIndices bad;
  for (const int64_t index : p_.layout.is_split() ? SampleIndices() : all) {
    if (!p_.trainer.compute_gradients(plan.batches_of(step - 1, std::vector<MicroBatchSamples>{{.samples = {index}}}))
             .finite())
      bad.push_back(index);
  }
  std::vector<std::string> rows;
  for (const int64_t index : bad.empty() ? all : bad) rows.push_back(p_.job.row_of(p_.job.samples.train[index]));
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
  return rows;
}

void Loop::count_skipped_step(const StepMetrics& metrics) {
  skipped_in_a_row_ = metrics.skipped() ? skipped_in_a_row_ + 1 : 0;
  const int64_t steps = p_.schedule.plan().steps();
  // A short run in which every step was skipped must fail, rather than end as a success.
  const bool hopeless = metrics.step == steps && p_.trainer.optimizer().updates() == 0;
  if (skipped_in_a_row_ < kMaxSkippedInARow && !hopeless) return;
  p_.process_group.enter("stopping after steps that were not finite", Watchdog::Pace::kAny);
  if (p_.tracking != nullptr) p_.tracking->write_report("Failed");
  p_.saver.finish();
  throw UserError(
      std::format("step {}", metrics.step),
      std::format("{} steps in a row were not finite; no checkpoint has been touched since", skipped_in_a_row_),
      "if the same rows are named each time, remove them and start a new run; otherwise resume with a lower --lr and "
      "--allow-change lr, or with --precision bf16 and --allow-change precision");
}

void Loop::report(const StepMetrics& metrics) {
  if (p_.tracking == nullptr) return;
  StepMetrics stamped = metrics;
  stamped.time = seconds_since_1970();
  p_.tracking->record(stamped);
  if (metrics.held_out || since_report_.seconds() > 60) {
    p_.tracking->write_report("Training");
    since_report_ = {};
  }
  if (metrics.skipped()) {
    p_.log.warn(std::format("step {} is not finite (loss {}, gradient norm {}) and was skipped; suspect rows: {}",
                            metrics.step, metrics.loss, metrics.gradient_norm, name_rows(metrics.skipped_rows)));
  }

  sums_.add(metrics);
  const BatchPlan& plan = p_.schedule.plan();
  const double samples_per_second = static_cast<double>(sums_.samples) / sums_.seconds;
  const double left = static_cast<double>(plan.tokens() - plan.tokens_before(metrics.step)) * since_start_.seconds() /
                      static_cast<double>(sums_.tokens);
  std::string rates = std::format("{:.0f} tokens/s  {:.1f} samples/s", sums_.tokens_per_second(), samples_per_second);
  if (const int ranks = p_.layout.ranks(); ranks > 1) {
    rates += std::format(" ({:.0f} and {:.1f} per {})  {:.0f}% waiting", sums_.tokens_per_second() / ranks,
                         samples_per_second / ranks, p_.device.is_gpu() ? "GPU" : "rank",
                         100 * sums_.waiting_seconds / sums_.seconds);
  }
  p_.log.progress(std::format("step {}/{}  loss {:.3f}  {}", metrics.step, plan.steps(), metrics.loss, rates),
                  Log::Extent{static_cast<double>(metrics.step) / static_cast<double>(plan.steps()), left});
  if (metrics.held_out) log_validation(metrics.step, *metrics.held_out);
}

double Loop::save(int64_t step, const std::function<void()>& work) {
  p_.process_group.enter(std::format("saving step {}", step), Watchdog::Pace::kAny);
  const Stopwatch watch;
  work();
  outcome_.longest_stall_seconds = std::max(outcome_.longest_stall_seconds, watch.seconds());
  return watch.seconds();
}

double Loop::save_checkpoint(int64_t step) {
  checkpoint_due_ = false;
  since_checkpoint_ = {};
  return save(step, [&] {
    p_.saver.save_if_best(step, {}, sources_of(p_.settings));
    p_.saver.save_checkpoint(step, [tracking = p_.tracking] {
      if (tracking != nullptr) tracking->sync();
    });
  });
}

void serve_features(FeatureSender& sender, const BatchSchedule& schedule, int64_t step, ProcessGroup& process_group) {
  if (step == 0 && schedule.evaluates_start()) sender.send(schedule.held_out());
  for (bool first = true; first || step < schedule.plan().steps(); first = false) {
    process_group.enter(std::format("running the target for step {}", step + 1), Watchdog::Pace::kSteady);
    if (step < schedule.plan().steps()) sender.send(schedule.plan().micro_batches(step++));
    if (schedule.evaluates_after(step)) sender.send(schedule.held_out());
  }
  sender.drain();
}

}  // namespace draftsmith
