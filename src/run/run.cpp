#include "run/run.h"

#include <format>
#include <nlohmann/json.hpp>

#include "checkpoint/earlier_run.h"
#include "eval/prompts.h"
#include "io/files.h"
#include "io/folder_lock.h"
#include "io/host.h"
#include "io/hub_commits.h"
#include "job/target_check.h"
#include "plan/auto_length.h"
#include "plan/run_plan.h"
#include "report/divergence.h"
#include "run/final_eval.h"
#include "run/loop.h"

namespace draftsmith {
namespace {

using Pace = Watchdog::Pace;

// Runs one rank's part of a training run. Rank 0 reads the inputs, plans the run and broadcasts its decisions.
class Run {
 public:
  Run(const TrainSettings& settings, const RunContext& context, ProcessGroup& process_group, HubCommits& commits)
      : settings_(settings),
        context_(context),
        commits_(commits),
        hub_(context.hub.pinned_to(commits)),
        device_(context.device),
        log_(context.progress),
        process_group_(process_group),
        world_(process_group.world()),
        folder_(settings.out) {}

  // Returns the run's summary on rank 0, and null on the other ranks.
  Json run() {
    const int ranks_on_host = process_group_.ranks_on_host();
    const MemoryBudget budget{world_.size(), world_.all_reduce_min(usable_bytes(device_, settings_)),
                              world_.all_reduce_min(usable_host_bytes(device_, settings_, ranks_on_host)),
                              ranks_on_host};
    const int64_t host_bytes = world_.all_reduce_min(free_host_memory() / ranks_on_host);
    process_group_.enter("reading the data", Pace::kAny);
    const Json decision =
        Json::parse(world_.broadcast(world_.is_leader() ? json_text(decide(budget, host_bytes)) : ""));
    if (decision.is_null()) return world_.is_leader() ? earlier_summary() : Json();
    follow(decision);
    allocate(decision);
    load();
    if (!state_->trainer) {
      serve_features(*state_->sender, *schedule_, first_step(), process_group_);
      return {};
    }
    Validator validator(state_->features(), state_->target.embedding_and_head(), *state_->drafter, *drafters_,
                        shape_.bounds.anchors, job_.data.sources.names);
    const Loop::Outcome outcome =
        Loop({settings_, job_, *schedule_, execution_.layout, device_, process_group_, *drafters_, *state_->trainer,
              validator, *saver_, tracking_ ? &*tracking_ : nullptr, context_.stop, log_})
            .run(first_step());
    return world_.is_leader() ? conclude(outcome) : Json();
  }

  const TargetConfig& target() const { return job_.target; }
  const DrafterConfig& drafter() const { return job_.drafter; }
  // Returns the prompts for the final evaluation, from the held-out samples if there are any.
  std::vector<std::vector<int32_t>> prompts() const {
    const std::vector<SampleView>& samples = job_.samples.held_out.empty() ? job_.samples.train : job_.samples.held_out;
    // With stored features the default is no prompts, because decoding would load the whole target.
    const int64_t usual = job_.features ? 0 : (device_.is_gpu() ? 8 : 4);
    const int64_t count = std::min(settings_.eval_prompts.value_or(usual), std::ssize(samples));
    std::vector<std::vector<int32_t>> chosen(count);
    for (int64_t i = 0; i < count; ++i) chosen[i] = prompt_of(samples[i * std::ssize(samples) / count]);
    return chosen;
  }

 private:
  int64_t first_step() const { return checkpoint_ ? checkpoint_->state.step : 0; }

  // Returns the decisions that rank 0 broadcasts, or null if the run has already finished. Every check that can fail
  // early runs before the weights are downloaded.
  Json decide(const MemoryBudget& budget, int64_t host_bytes) {
    EarlierRun earlier(folder_, log_);
    folder_.refuse_others_files(earlier.exists());
    earlier.resolve_defaults(settings_);
    // A hub model stays at the commit that the run began with, or that its stored features came from.
    if (earlier.exists()) commits_ = read_hub_commits(folder_.path());
    if (!settings_.features.empty()) commits_.merge(read_hub_commits(settings_.features));
    job_ = Job::read_configs(settings_, hub_, log_);
    if (!earlier.exists()) refuse_what_cannot_fit(device_, settings_, job_, budget);
    if (earlier.exists() || std::filesystem::is_directory(settings_.target)) job_.open_weights(settings_, hub_, log_);
    read_data_that_fits(device_, settings_, job_, budget, hub_, log_, earlier.samples());
    if (job_.data.is_read_differently && !job_.features) earlier.accept_reread_data(settings_, job_, log_);
    if (earlier.is_finished(settings_, job_, log_)) return {};

    if (job_.features) FeatureFiles::open(settings_.features, *job_.features, job_.data.tokens->samples());
    checkpoint_ = earlier.checkpoint();
    RunPlan plan = make_plan(budget, host_bytes);
    if (std::ssize(schedule_->plan().samples_of(0)) < execution_.layout.data_shards())
      log_.warn("a step has too few samples to keep every rank busy; raise --batch-tokens");

    process_group_.enter("downloading the target", Pace::kAny);
    const bool planned_tied_head = job_.target.tied_head;
    job_.open_weights(settings_, hub_, log_);
    if (job_.target.tied_head != planned_tied_head || plan.offloading.may_be_packed)
      plan = make_plan(budget, host_bytes);
    if (job_.features && !job_.features->is_from_vllm) refuse_features_of_another_target(settings_, job_);
    const Identity identity = identity_of(settings_, job_, execution_.precision);
    earlier.refuse_conflict(identity, schedule_->plan().steps());
    if (checkpoint_) announce_resume();
    return {{"fit", execution_.to_json()},
            {"identity", identity},
            {"commits", commits_},
            {"checkpoint", checkpoint_ ? checkpoint_->folder.filename() : ""},
            {"kept", plan.kept_checkpoints},
            {"in_background", plan.snapshot_bytes > 0},
            {"offload", plan.offloading.to_json()},
            {"pool_rows", plan.replay.pool.rows},
            {"pool_on_host", plan.replay.pool.on_host}};
  }

  RunPlan make_plan(const MemoryBudget& budget, int64_t host_bytes) {
    execution_ = plan_execution(device_, settings_, job_, budget,
                                checkpoint_ ? std::optional(checkpoint_->state.execution) : std::nullopt);
    make_schedule();
    RunPlan plan = RunPlan::make(device_, settings_, shape_, schedule_->plan(), budget, folder_.host(host_bytes), log_);
    if (settings_.replay > 1 && !settings_.replay_window) {
      settings_.replay_window = plan.replay.window;
      make_schedule();
    }
    log_.info(plan.to_text(job_, execution_, *schedule_));
    plan.refuse_small_disk(settings_);
    planned_peak_bytes_ = plan.peak_bytes();
    planned_host_bytes_ = plan.host_bytes;
    offloading_ = plan.offloading;
    return plan;
  }

  void announce_resume() {
    log_.info(std::format("resuming after step {} of {}, from {}", first_step(), schedule_->plan().steps(),
                          checkpoint_->folder.string()));
    if (checkpoint_->state.execution.to_json() != execution_.to_json() ||
        checkpoint_->state.tuning.machine != device_.tuning_choices().machine)
      log_.info("the device, the ranks or the passes differ from the checkpoint's, so results will differ by rounding");
  }

  void make_schedule() {
    schedule_.emplace(settings_, job_, execution_.division());
    shape_ = execution_.shape(device_, settings_, job_, *schedule_);
  }

  void follow(const Json& decision) {
    identity_ = decision["identity"];
    decision["commits"].get_to(commits_);
    process_group_.enter("sharing the data", Pace::kAny);
    table_of(settings_).inherit_from(identity_);
    if (settings_.has_auto_length()) settings_.max_length = std::stoll(identity_.at("max-length"));
    if (!world_.is_leader()) job_ = Job::read_configs(settings_, hub_, log_);
    job_.broadcast_data(world_, settings_, context_.failures);
    if (world_.is_leader()) return;
    process_group_.enter("downloading the target", Pace::kAny);
    job_.open_weights(settings_, hub_, log_);
    execution_ = ExecutionPlan::from_json(decision["fit"]);
    make_schedule();
    if (const std::string name = decision["checkpoint"]; !name.empty())
      checkpoint_ = folder_.checkpoints().open(name, world_.rank());
    if (identity_of(settings_, job_, execution_.precision) != identity_)
      throw UserError(settings_.target, "this rank's target or flags differ from rank 0's",
                      "give every rank the same command and the same files");
  }

  // All memory is allocated before any weight is read, so that the run cannot run out of memory later.
  void allocate(const Json& decision) {
    process_group_.enter("allocating memory", Pace::kAny);
    if (execution_.layout.is_split()) part_.emplace(world_.split(execution_.layout.drafters));
    if (world_.rank() < execution_.layout.drafters) drafters_ = part_ ? &*part_ : &world_;
    shape_.replay_pool = {decision["pool_rows"], decision["pool_on_host"]};
    shape_.offload = OffloadPlan::offload_from(decision["offload"]);
    shape_.weights = job_.weights ? &*job_.weights : nullptr;
    state_.emplace(device_, shape_, world_, drafters_, settings_.noise, [](const std::string&) {});
    device_.reserve_arena(device_.measure([&] { state_->run_largest_work(device_, shape_); }).arena_bytes);
    if (state_->stored) {
      state_->stored->open(settings_.features, *job_.features, job_.data.tokens->samples(), shape_.bounds.rows);
      state_->stored->read_ahead(schedule_->plan(), first_step(), *drafters_);
    }
    if (drafters_ != nullptr) {
      saver_.emplace(folder_, *state_->drafter, state_->trainer->optimizer(), *drafters_,
                     Saver::Settings{identity_, execution_, decision["kept"], decision["in_background"]});
    }
  }

  void load() {
    process_group_.enter("loading weights", Pace::kAny);
    const Stopwatch loading;
    job_.start_target(state_->target, settings_, log_);
    // Another rank may be filling the weights that this one shares.
    if (shape_.offload.any()) world_.barrier();
    load_seconds_ = loading.seconds();
    if (checkpoint_) device_.adopt(checkpoint_->state.tuning);
    if (state_->drafter && checkpoint_) {
      state_->drafter->load(checkpoint_->tensors, checkpoint_->folder, Optimizer::kMasterPrefix, log_);
      state_->trainer->optimizer().load(checkpoint_->tensors, checkpoint_->folder, checkpoint_->state.updates, log_);
    } else if (state_->drafter) {
      job_.start_drafter(*state_->drafter, settings_, log_);
    }
    if (settings_.check_target && !job_.features) {
      process_group_.enter("checking the target", Pace::kAny);
      const int checker = execution_.layout.is_split() ? execution_.layout.target_of(0) : 0;
      log_.info(world_.broadcast(world_.rank() == checker ? check_target(device_, state_->target, settings_, job_,
                                                                         {shape_.bounds, shape_.chunk_tokens}, log_)
                                                          : "",
                                 checker));
    }
    if (world_.is_leader()) start_files();
    context_.stop.deferred = true;
    world_.barrier();
  }

  void start_files() {
    const Json flags = settings_by_flag(settings_, job_, execution_.precision, execution_.micro_batch_tokens);
    folder_.start(first_step(), flags, log_);
    write_hub_commits(folder_.path(), commits_);
    ReportHeader header{settings_.target,
                        schedule_->plan().steps(),
                        {{"device", device_.description()}},
                        data_facts(job_.data.tokens->summary())};
    if (world_.size() > 1)
      header.settings.emplace_back("layout", std::format("{} on {} ranks", execution_.layout.name(), world_.size()));
    for (const auto& [flag, value] : flags.items()) header.settings.emplace_back(flag, setting_text(value));
    tracking_.emplace(folder_.path(), first_step(), std::move(header), log_);
    tracking_->write_report("Training");
  }

  Json earlier_summary() {
    log_.info(std::format("this run has already finished; its drafter is in {}", folder_.drafter().string()));
    Json summary = folder_.summary();
    summary.erase("settings");
    summary["drafter"] = folder_.drafter();
    return summary;
  }

  Json conclude(const Loop::Outcome& outcome) {
    const bool finished = outcome.step == schedule_->plan().steps();
    const DrafterRecord& best = saver_->best().value();
    StepMetrics sums{.loss = NAN};
    int64_t skipped = 0;
    std::map<std::string, double> by_source;
    for (const StepMetrics& metrics : tracking_->history()) {
      sums.add(metrics);
      sums.loss = metrics.loss;
      if (metrics.step == best.step && metrics.held_out) by_source = metrics.held_out->acceptance_by_source;
      skipped += metrics.skipped() ? 1 : 0;
    }
    const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
    const Json summary = {
        {"status", finished ? "finished" : "stopped"},
        {"steps", outcome.step},
        {"skipped_steps", skipped},
        {"loss", shortest(sums.loss)},
        {"drafter", folder_.drafter()},
        {"drafter_step", best.step},
        {"eval_loss", or_null(best.held_out_loss)},
        {"eval_acceptance_length", or_null(best.acceptance_length)},
        {"eval_acceptance_length_by_source", by_source},
        {"tokens_per_second", sums.tokens_per_second()},
        {"supervised_tokens_per_second", static_cast<double>(sums.supervised_tokens) / sums.seconds},
        {"target_tokens", sums.target_tokens},
        {"replay_missed_tokens", state_->replay_pool ? Json(state_->replay_pool->missed_tokens()) : Json()},
        {"load_s", load_seconds_},
        {"first_step_s", outcome.first_step_seconds},
        {"longest_save_stall_s", outcome.longest_stall_seconds},
        {"planned_peak_gb", static_cast<double>(planned_peak_bytes_) / 1e9},
        {"peak_gb", static_cast<double>(device_.bytes_in_use()) / 1e9},
        {"planned_host_gb", static_cast<double>(planned_host_bytes_) / 1e9},
        {"host_gb", static_cast<double>(peak_resident_bytes()) / 1e9},
        {"offload", offloading_.to_json()},
        {"device", device_.description()},
        {"precision", execution_.precision},
        {"ranks", world_.size()},
        {"layout", execution_.layout.name()}};
    if (state_->stored && state_->stored->seconds_waited() > std::max(10.0, sums.seconds / 10)) {
      log_.warn(std::format("the disk was the limit: training waited {} for the features",
                            format_duration(state_->stored->seconds_waited())));
    }
    if (const std::string fault = describe_divergence(tracking_->history()); !fault.empty())
      log_.warn(fault + "; train again into another --out, with a lower --lr");
    if (finished && best.step == 0 && schedule_->evaluates_start())
      log_.warn(
          "no step beat the drafter of --init on the held-out samples, so that drafter is kept; try a lower --lr, or "
          "more data");
    tracking_->write_report(finished ? "Finished" : "Stopped");
    tracking_->sync();
    if (finished) folder_.finish(summary, identity_);
    log_.info(std::format(
        "the drafter of step {}{} is in {}", best.step,
        best.acceptance_length
            ? std::format(", whose acceptance length of {:.3f} is the best so far,", *best.acceptance_length)
            : "",
        folder_.drafter().string()));
    return summary;
  }

  TrainSettings settings_;
  const RunContext& context_;
  HubCommits& commits_;
  HubSettings hub_;
  Device& device_;
  Log& log_;
  ProcessGroup& process_group_;
  Communicator& world_;
  RunFolder folder_;
  Job job_;
  Identity identity_;
  ExecutionPlan execution_;
  RunShape shape_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<BatchSchedule> schedule_;
  std::optional<Communicator> part_;
  Communicator* drafters_ = nullptr;  // null on a rank that only runs the target
  std::optional<RankState> state_;
  std::optional<Tracking> tracking_;
  std::optional<Saver> saver_;
  OffloadPlan offloading_;
  int64_t planned_peak_bytes_ = 0;
  int64_t planned_host_bytes_ = 0;
  double load_seconds_ = 0;
};

}  // namespace

bool train_drafter(const TrainSettings& settings, const RunContext& context,
                   const std::function<void(const Json&)>& summarise) {
  std::optional<FolderLock> lock;
  if (context.rendezvous == nullptr || context.rendezvous->place().rank == 0)
    lock.emplace(settings.out, context.progress);
  ProcessGroup process_group(context.device, context.rendezvous, {settings.out, settings.rank_timeout_seconds},
                             context.failures, context.stop);
  bool finished = true;
  Json summary;
  HubCommits commits;
  TargetConfig target;
  DrafterConfig drafter;
  std::vector<std::vector<int32_t>> prompts;
  {
    // The run is declared outside the lambda so that it outlives a failure. Other ranks may still write to its memory.
    Run run(settings, context, process_group, commits);
    process_group.run([&] {
      summary = run.run();
      target = run.target();
      drafter = run.drafter();
      prompts = run.prompts();
      finished = summary.is_null() || summary["status"] == "finished";
      if (!finished) {
        summarise(summary);
        const std::string_view message =
            settings.saving.kept == 0 ? "stopped, with no checkpoint" : "stopped; the same command resumes";
        process_group.end_early(1, std::string(message));
        context.progress.info(message);
      }
      process_group.enter("ending", Pace::kAny);
      process_group.world().barrier();
    });
  }
  process_group.finish();
  if (finished && !summary.is_null()) {
    // Everything is saved by now, and the memory that training used is free for the whole target.
    context.stop.deferred = false;
    summary["decoding"] =
        run_final_eval(context.device, settings, prompts, context.hub.pinned_to(commits), context.progress);
    if (!settings.is_part_of_distill) say_how_to_serve(settings, target, drafter, context.progress);
    summarise(summary);
  }
  return finished;
}

}  // namespace draftsmith
