#include "distill/budget.h"

#include <algorithm>
#include <format>
#include <fstream>
#include <numeric>
#include <ostream>

#include "commands/train.h"
#include "report/metrics.h"

namespace draftsmith {
namespace {

// Returns the seconds of each step of a run.
std::vector<double> seconds_of_steps(const std::filesystem::path& run) {
  std::vector<double> seconds;
  std::ifstream metrics(run / "metrics.jsonl");
  for (std::string line; std::getline(metrics, line);)
    seconds.push_back(StepMetrics::from_json(Json::parse(line)).seconds);
  return seconds;
}

}  // namespace

Budget::Budget(const DistillRequest& request, DistillFolder& folder)
    : request_(request), folder_(folder), data_(folder.recorded("data")) {}

double Budget::seconds_left() const {
  const double whole = 3600 * request_.settings.hours.value();
  return std::max(0.0, whole - folder_.seconds() - data_["eval_seconds"].get<double>());
}

Budget::Regeneration Budget::size_regeneration(const std::function<Pilot(const Regeneration&)>& regenerate) {
  constexpr double kPilotShare = 1.0 / 8;
  constexpr double kMinPilotRows = 8;
  // A time limit leaves room for an estimate that was a little low. Training makes up for what is overrun.
  constexpr double kSlack = 1.25;
  const double rows = data_["rows_to_regenerate"];
  const double estimate = data_["regenerate_seconds"];
  const double allowed = kRegenerationShare * rows / data_["rows"].get<double>() * seconds_left();
  if (folder_.recorded("regenerate_until").is_null())
    folder_.record("regenerate_until", folder_.seconds() + kSlack * allowed);
  const auto limited = [&](double share) {
    return Regeneration{share, folder_.recorded("regenerate_until").get<double>() - folder_.seconds()};
  };
  if (const Json share = folder_.recorded("regenerated_share"); !share.is_null()) return limited(share);
  if (folder_.recorded("pilot_share").is_null())
    folder_.record("pilot_share", std::min(1.0, std::max(kPilotShare * allowed / estimate, kMinPilotRows / rows)));
  double share = folder_.recorded("pilot_share");
  if (share < 1) {
    request_.context.log.info("--hours: the first answers are timed, to see how many fit");
    const Stopwatch watch;
    const Pilot pilot = regenerate({share, 2 * kPilotShare * allowed});
    const double loading = watch.seconds() - pilot.seconds;
    const double for_all = pilot.rows > 0 ? pilot.seconds / pilot.rows * rows : estimate;
    share = std::min(1.0, share + std::max(0.0, allowed - watch.seconds() - loading) / for_all);
  }
  request_.context.log.info(std::format("--hours: {:.0f} of the {:.0f} rows get new answers", share * rows, rows));
  folder_.record("regenerated_share", share);
  return limited(share);
}

bool Budget::size_training(CommandLine& line, const std::function<bool(const CommandLine&)>& train) {
  constexpr double kPilotShare = 0.04;
  constexpr int64_t kMinPilotSteps = 6;
  constexpr int64_t kMaxPilotSteps = 200;
  // The pilot does not show the validations and checkpoints along the way.
  constexpr double kShareForSteps = 0.97;
  const CommandContext& context = request_.context;
  if (folder_.recorded("training_sizes").is_null()) {
    std::ostream nowhere(nullptr);
    Log silent(nowhere);
    const auto settings = request_.parse<TrainSettings>(line);
    const Json plan =
        Json::parse(plan_training(settings, {silent, context.hub, context.cache, context.stop, context.launch}).json);
    const double recipe_tokens = plan["tokens"];
    const double token_seconds = 3600 * plan["estimated_hours"].get<double>() / recipe_tokens;
    const double most_tokens = kMaxTimesTheRecipe * recipe_tokens;
    const int64_t batch = settings.batch_tokens.value_or(
        default_batch_tokens(std::llround(std::min(seconds_left() / token_seconds, most_tokens))));
    const int64_t pilot_steps =
        std::clamp<int64_t>(std::llround(kPilotShare * seconds_left() / token_seconds / static_cast<double>(batch)),
                            kMinPilotSteps, kMaxPilotSteps);

    context.log.info(std::format("--hours: {} steps are timed, to see how many fit", pilot_steps));
    std::filesystem::remove_all(folder_.pilot());
    const Stopwatch watch;
    if (!train(CommandLine(line)
                   .set("out", {folder_.pilot()})
                   .set_number("batch-tokens", batch)
                   .set_number("steps", pilot_steps)
                   .set_number("keep-checkpoints", 0)))
      return false;
    // The first step includes the autotuning, and counts with the loading.
    const std::vector<double> seconds = seconds_of_steps(folder_.pilot());
    const double stepping = std::reduce(seconds.begin() + 1, seconds.end());
    const double fitting = kShareForSteps * (seconds_left() - (watch.seconds() - stepping)) / stepping *
                           static_cast<double>(seconds.size() - 1);
    const double most_steps = std::min(1e7, most_tokens / static_cast<double>(batch));
    if (fitting < static_cast<double>(pilot_steps))
      context.log.warn("--hours is too short for a useful drafter on this machine, and will be overrun");
    if (fitting > most_steps)
      context.log.info("--hours: the job will end early, since this data does not repay more training");
    std::filesystem::remove_all(folder_.pilot());
    folder_.record("training_sizes",
                   {{"batch_tokens", batch},
                    {"steps", std::max<int64_t>(pilot_steps, std::llround(std::min(fitting, most_steps)))}});
  }
  const Json sizes = folder_.recorded("training_sizes");
  line.set_number("batch-tokens", sizes["batch_tokens"].get<int64_t>())
      .set_number("steps", sizes["steps"].get<int64_t>());
  return true;
}

}  // namespace draftsmith
