#include "distill/preparation.h"

#include <algorithm>
#include <format>
#include <set>

#include "backend/dry_run_gpu.h"
#include "commands/devices.h"
#include "distill/budget.h"
#include "distill/own_answers.h"
#include "doctor/findings.h"
#include "io/files.h"

namespace draftsmith {
namespace {

// A model in a folder is known by its weights, so that it may be moved, and one on the hub by its id.
std::string identity_of_target(const TargetSettings& target) {
  const bool has_weights = !target.random_weights && std::filesystem::is_directory(target.target);
  return has_weights ? TensorFiles::open_model(target.target).fingerprint() : target.target;
}

// Holds what decides the files that the stages read. The single commands guard their own settings.
Json identity_of_job(const DistillRequest& request, const ChatModel& model, const DataSurvey& survey) {
  Json identity = {{"data", survey.fingerprint()},
                   {"target", identity_of_target(request.settings.train)},
                   {"chat-template", model.chat_template().fingerprint()}};
  for (const char* flag : {"adapter", "hours", "regenerate", "test-prompts", "test", "validation", "seed", "map-column",
                           "map-role", "logged-model", "data-weight", "template-arg", "max-new-tokens", "temperature",
                           "top-k", "top-p", "repetition-penalty", "frequency-penalty", "presence-penalty"})
    identity[flag] = std::ranges::find(request.flags.rows(), flag, &Setting::flag)->value();
  return identity;
}

std::string name_of_group(const RowGroup& group, const DistillSettings& settings) {
  return std::format("{}{}: {}", settings.train.data[group.source].string(),
                     group.logged_model.empty() ? "" : ", logged for " + group.logged_model,
                     counted(group.rows, "row"));
}

bool needs_scoring(const RowGroup& group, const DistillSettings& settings) {
  return group.kind == RowGroup::Kind::kAnswered && group.rows > 0 && settings.regenerates == "auto" &&
         !settings.train.random_weights;
}

// Returns whether each group gets new answers. A group that still needs scoring is taken to get them.
std::vector<bool> decisions_by_flags(const DataSurvey& survey, const DistillSettings& settings) {
  std::vector<bool> regenerates;
  for (const RowGroup& group : survey.groups()) {
    regenerates.push_back(needs_scoring(group, settings) || group.kind == RowGroup::Kind::kUnanswered ||
                          (group.kind == RowGroup::Kind::kAnswered && settings.regenerates == "all"));
  }
  return regenerates;
}

std::string reason_for(const RowGroup& group, const DistillSettings& settings, const AnswerFit& fit, bool regenerates) {
  if (group.kind == RowGroup::Kind::kUnanswered) return "without answers, which the target will write";
  if (group.kind == RowGroup::Kind::kRendered) return "of rendered text or token ids, which are kept";
  if (!needs_scoring(group, settings)) return regenerates ? "whose answers will be replaced" : "whose answers are kept";
  if (fit.tokens == 0)
    return "whose answers will be replaced, since none could be scored; --regenerate none keeps them";
  return std::format(
      "whose answers {}: {:.0f}% of their tokens are its first choice, to which it gives {:.0f}% on average; {}",
      regenerates ? "are not the target's, and will be replaced" : "look like the target's own, and are kept",
      100 * fit.first_choice_share, 100 * fit.expected_share,
      regenerates ? "--regenerate none keeps them" : "--regenerate all replaces them");
}

// Scores the groups that need it, changes their decisions, and returns an account of all.
Json decide(Device& device, const DistillRequest& request, const ChatModel& model, const DataSurvey& survey,
            std::vector<bool>& regenerates) {
  const DistillSettings& settings = request.settings;
  std::vector<const RowGroup*> scored;
  for (const RowGroup& group : survey.groups()) scored.push_back(needs_scoring(group, settings) ? &group : nullptr);
  const std::vector<AnswerFit> fits =
      fit_of_answers(device, settings, model, scored, request.context.hub, request.context.log);
  Json account = Json::array();
  for (size_t index = 0; index < fits.size(); ++index) {
    const RowGroup& group = survey.groups()[index];
    const AnswerFit& fit = fits[index];
    if (group.rows == 0) continue;
    if (fit.looks_own()) regenerates[index] = false;
    request.context.log.info(
        std::format("{} {}", name_of_group(group, settings), reason_for(group, settings, fit, regenerates[index])));
    account.push_back({{"source", settings.train.data[group.source]},
                       {"logged_model", group.logged_model.empty() ? Json() : Json(group.logged_model)},
                       {"rows", group.rows},
                       {"regenerated", static_cast<bool>(regenerates[index])},
                       {"first_choice_share", fit.tokens > 0 ? Json(fit.first_choice_share) : Json()},
                       {"expected_share", fit.tokens > 0 ? Json(fit.expected_share) : Json()}});
  }
  return account;
}

void refuse_faulty_host(const DistillRequest& request) {
  const CommandContext& context = request.context;
  for (const doctor::Finding& finding : doctor::examine_host(context.hub, context.cache, request.settings.train.out)) {
    if (finding.verdict == doctor::Finding::Verdict::kFault)
      throw UserError(finding.subject, finding.text, finding.remedy);
  }
}

DataSurvey survey_for(const Device& device, const DistillRequest& request) {
  const DistillSettings& settings = request.settings;
  DataSurvey survey(settings, VerdictSizes::of(settings, device.is_gpu()).prompts, request.context.hub,
                    request.context.log);
  request.context.log.info(survey.summary());
  return survey;
}

// Shares out --hours as Budget will, by the estimates in place of its pilots.
void fit_to_hours(Forecast& forecast, double hours, double share_of_rows) {
  const double left = std::max(0.0, 3600 * hours - forecast.eval.seconds);
  const double answered =
      std::min(1.0, Budget::kRegenerationShare * share_of_rows * left / std::max(forecast.regenerate.seconds, 1e-9));
  if (answered < 1 && share_of_rows > 0)
    forecast.regenerate.work = std::format("{:.1f}% of ({})", 100 * answered, forecast.regenerate.work);
  forecast.regenerate.seconds *= answered;
  forecast.regenerate.disk_bytes *= answered;
  const double of_recipe = forecast.train.seconds * (1 - share_of_rows * (1 - answered));
  forecast.train.seconds = std::min(left - forecast.regenerate.seconds, Budget::kMaxTimesTheRecipe * of_recipe);
  forecast.train.work =
      std::format("{:.2f} times the recipe's epochs", forecast.train.seconds / std::max(of_recipe, 1e-9));
}

std::pair<int64_t, int64_t> new_and_all_rows(const DataSurvey& survey, const std::vector<bool>& regenerates) {
  std::pair<int64_t, int64_t> rows;
  for (size_t index = 0; const RowGroup& group : survey.groups()) {
    rows.first += regenerates[index++] ? group.rows : 0;
    rows.second += group.rows;
  }
  return rows;
}

}  // namespace

void prepare_data(const DistillRequest& request, const ChatModel& model, const CommandLine& train_line,
                  DistillFolder& folder) {
  const DistillSettings& settings = request.settings;
  const CommandContext& context = request.context;
  refuse_faulty_host(request);
  const std::unique_ptr<Device> device = open_machine(request.first_machine(), context, context.log);
  check_kernels(*device, settings.train.machine, true, context, context.log);
  const DataSurvey survey = survey_for(*device, request);
  folder.begin(identity_of_job(request, model, survey));
  const auto is_there = [&](const Json& name) { return is_present(settings.train.out / name.get<std::string>()); };
  if (const Json data = folder.recorded("data"); data.is_object() && std::ranges::all_of(data["files"], is_there))
    return context.log.info("resuming, with the decisions of the first start");

  if (!settings.test.empty()) copy_rows(settings.test, folder.test(), settings, context.hub, context.log);
  if (!settings.train.validation.empty())
    copy_rows(settings.train.validation, folder.validation(), settings, context.hub, context.log);
  // The forecast comes before the weights are downloaded, since it refuses a job that cannot be trained here.
  std::vector<bool> regenerates = decisions_by_flags(survey, settings);
  const Forecast forecast = Forecast::make(*device, request, model, survey, regenerates, train_line);
  const int64_t most_new_rows = new_and_all_rows(survey, regenerates).first;
  const Json sources = decide(*device, request, model, survey, regenerates);

  std::vector<std::filesystem::path> files;
  std::vector<int64_t> new_rows_by_part(folder.parts());
  for (const RowGroup& group : survey.groups()) {
    const int64_t part = folder.part_of(group.source);
    new_rows_by_part[part] += regenerates[files.size()] ? group.rows : 0;
    files.push_back(regenerates[files.size()] ? folder.prompts(part) : folder.kept(part));
  }
  const auto [new_rows, rows] = new_and_all_rows(survey, regenerates);
  if (new_rows > 0 && !forecast.can_decode && settings.regenerate.endpoint.url.empty()) {
    throw UserError(device->description(),
                    std::format("has no room to decode the target, and {} need new answers", counted(new_rows, "row")),
                    "serve the target on enough GPUs and pass --endpoint URL, or train on the answers that are there "
                    "with --regenerate none");
  }
  survey.write(files, folder.test());
  files.push_back(folder.test());
  std::set<std::string> written;
  for (const std::filesystem::path& file : files) {
    if (is_present(file)) written.insert(file.lexically_relative(settings.train.out));
  }
  folder.record("data", {{"sources", sources},
                         {"rows", rows},
                         {"rows_to_regenerate", new_rows},
                         {"rows_to_regenerate_by_part", new_rows_by_part},
                         {"test_prompts", survey.test_prompts()},
                         {"files", written},
                         {"on_gpu", device->is_gpu()},
                         {"can_decode", forecast.can_decode},
                         {"regenerate_seconds", forecast.regenerate.seconds * static_cast<double>(new_rows) /
                                                    static_cast<double>(std::max<int64_t>(1, most_new_rows))},
                         {"eval_seconds", forecast.eval.seconds}});
}

std::pair<std::string, Json> plan_stages(const DistillRequest& request, const ChatModel& model,
                                         const CommandLine& train_line) {
  const DistillSettings& settings = request.settings;
  const std::unique_ptr<Device> device =
      settings.train.gpu_bytes ? make_dry_run_gpu(*settings.train.gpu_bytes)
                               : open_machine(request.first_machine(), request.context, request.context.log);
  const DataSurvey survey = survey_for(*device, request);
  const std::vector<bool> regenerates = decisions_by_flags(survey, settings);
  Forecast forecast = Forecast::make(*device, request, model, survey, regenerates, train_line);
  const auto [new_rows, rows] = new_and_all_rows(survey, regenerates);
  if (settings.hours)
    fit_to_hours(forecast, *settings.hours, static_cast<double>(new_rows) / static_cast<double>(rows));

  const auto line_of_table = [](const auto&... cells) {
    return std::format("{:<12}{:>8}{:>11}{:>11}  {}\n", cells...);
  };
  std::string text = line_of_table("stage", "time", "memory", "disk", "work");
  Json json = {{"status", "planned"}, {"test_prompts", survey.test_prompts()}};
  double seconds = 0;
  double disk = 0;
  for (const Forecast::Stage& stage : {forecast.data, forecast.regenerate, forecast.train, forecast.eval}) {
    const auto size = [](double bytes) { return bytes > 0 ? format_bytes(bytes) : ""; };
    text += line_of_table(stage.name, stage.seconds > 0 ? format_duration(stage.seconds) : "", size(stage.device_bytes),
                          size(stage.disk_bytes), stage.work);
    json["stages"].push_back({{"stage", stage.name},
                              {"hours", stage.seconds / 3600},
                              {"memory_gb", stage.device_bytes / 1e9},
                              {"disk_gb", stage.disk_bytes / 1e9},
                              {"work", stage.work}});
    seconds += stage.seconds;
    disk += stage.disk_bytes;
  }
  json.update({{"estimated_hours", seconds / 3600}, {"disk_gb", disk / 1e9}});
  text += std::format("in all about {} and {} of disk, at the rates of {}, without downloading and loading the target",
                      format_duration(seconds), format_bytes(disk), forecast.whose_rates);
  if (std::ranges::any_of(survey.groups(), [&](const RowGroup& group) { return needs_scoring(group, settings); }))
    text +=
        "\nEvery answer is counted as replaced, since telling the target's own takes its weights; --regenerate none "
        "counts them as kept.";
  if (!forecast.can_decode && new_rows > 0 && settings.regenerate.endpoint.url.empty())
    text += "\nThis device has no room to decode the target, so new answers need --endpoint.";
  return {text, json};
}

}  // namespace draftsmith
