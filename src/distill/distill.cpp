#include "distill/distill.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "checkpoint/run_folder.h"
#include "commands/eval.h"
#include "commands/train.h"
#include "distill/budget.h"
#include "distill/preparation.h"
#include "distill/servers.h"
#include "eval/findings.h"
#include "export/export.h"
#include "io/files.h"
#include "job/data_sources.h"
#include "model/drafter/files.h"

namespace draftsmith {
namespace {

// Runs the single commands in turn. Each resumes its own work, and the record says which have finished.
class Stages {
 public:
  Stages(const DistillRequest& request, const TargetConfig& target, DistillFolder& folder)
      : request_(request),
        settings_(request.settings),
        context_(request.context),
        target_(target),
        folder_(folder),
        data_(folder.recorded("data")) {
    if (settings_.hours) budget_.emplace(request, folder);
  }

  DistillOutput run(CommandLine train_line) {
    regenerate_answers();
    if (const int status = train_drafter(std::move(train_line)); status != 0) {
      return {status, "", context_.stop.requested ? json_text({{"status", "stopped"}}) : ""};
    }
    export_drafter();
    return conclude(measure_drafter());
  }

 private:
  void announce(const CommandLine& line, bool is_done = false) {
    equivalents_.push_back(line.text());
    context_.log.info(std::format("\n$ {}{}", line.text(), is_done ? "\ndone already" : ""));
  }

  std::vector<CommandLine> regenerate_lines(double share) const {
    std::vector<CommandLine> lines;
    for (int64_t part = 0; part < folder_.parts(); ++part) {
      const double rows = data_["rows_to_regenerate_by_part"][part];
      if (rows == 0) continue;
      lines.push_back(
          request_.regenerate_line().set("data", {folder_.prompts(part)}).set("out", {folder_.regenerated(part)}));
      if (share < 1) lines.back().set_number("limit", std::max<int64_t>(1, std::llround(share * rows)));
    }
    return lines;
  }

  // Each source's prompts get the part of the time that is their part of the rows.
  Json run_regeneration(const CommandLine& line, double time_limit) const {
    auto settings = request_.parse<RegenerateSettings>(line);
    for (int64_t part = 0; part < folder_.parts(); ++part) {
      if (settings.out != folder_.regenerated(part)) continue;
      settings.time_limit = time_limit * data_["rows_to_regenerate_by_part"][part].get<double>() /
                            data_["rows_to_regenerate"].get<double>();
    }
    return regenerate(std::move(settings), context_);
  }

  Budget::Pilot time_regeneration(const Budget::Regeneration& size) const {
    Budget::Pilot pilot;
    for (const CommandLine& line : regenerate_lines(size.share)) {
      const Json summary = run_regeneration(line, size.time_limit);
      if (summary["tokens"] == 0) continue;
      pilot.rows += summary["written"].get<double>() - summary["resumed"].get<double>();
      pilot.seconds += summary["tokens"].get<double>() / summary["tokens_per_second"].get<double>();
    }
    return pilot;
  }

  // Where the target cannot decode, `eval` reads the test prompts' answers, which must then be the target's own.
  bool regenerates_test() const { return data_["can_decode"] == false && !settings_.regenerate.endpoint.url.empty(); }

  // A finished stage is not run again, since it might answer rows that failed before, and so change the training data.
  void regenerate_answers() {
    Budget::Regeneration size;
    if (budget_ && data_["rows_to_regenerate"] > 0)
      size = budget_->size_regeneration(std::bind_front(&Stages::time_regeneration, this));
    std::vector<CommandLine> lines = regenerate_lines(size.share);
    const auto has_output = [&](const CommandLine& line) {
      return is_present(request_.parse<RegenerateSettings>(line).out);
    };
    const bool is_done = folder_.recorded("regenerate").is_array() && std::ranges::all_of(lines, has_output);
    if (is_done ? is_present(folder_.test_answers()) : regenerates_test())
      lines.push_back(request_.regenerate_line().set("data", {folder_.test()}).set("out", {folder_.test_answers()}));
    Json summaries = Json::array();
    for (const CommandLine& line : lines) {
      announce(line, is_done);
      if (!is_done) summaries.push_back(run_regeneration(line, size.time_limit));
    }
    if (!is_done) folder_.record("regenerate", summaries);
  }

  int run_training(const CommandLine& line) const {
    auto settings = request_.parse<TrainSettings>(line);
    settings.is_part_of_distill = true;
    std::vector<std::string> rank_arguments = line.words();
    rank_arguments.insert(rank_arguments.begin(), line.command());
    const int status = train(std::move(settings), context_, rank_arguments, [](const Json&) {});
    context_.stop.deferred = false;
    return status == 0 && context_.stop.requested ? 1 : status;
  }

  int train_drafter(CommandLine line) {
    // A source that gave no rows has no folder, and its weight goes with it.
    std::vector<std::string> data;
    std::vector<std::string> weights;
    for (int64_t part = 0; part < folder_.parts(); ++part) {
      if (!is_present(folder_.answers(part))) continue;
      data.push_back(folder_.answers(part));
      if (line.has("data-weight")) weights.push_back(std::format("{}", settings_.train.data_weights[part]));
    }
    line.set("data", data).set("out", {folder_.run()});
    if (!weights.empty()) line.set("data-weight", weights);
    if (!settings_.train.validation.empty()) line.set("validation", {folder_.validation()});
    int status = 0;
    const auto run_pilot = [&](const CommandLine& pilot) {
      status = run_training(pilot);
      return status == 0;
    };
    if (budget_ && !budget_->size_training(line, run_pilot)) return status;
    announce(line);
    return run_training(line);
  }

  // The folder's own exports are replaced if training has gone on since they were made.
  void export_drafter() {
    const std::filesystem::path trained = RunFolder(folder_.run()).drafter();
    weights_ = TensorFiles::open_model(trained).fingerprint();
    const bool wants_gguf = settings_.server == "llama.cpp" ||
                            (settings_.server.empty() &&
                             !commands_for_servers(settings_, target_, speculation(trained)).back().command.empty());
    if (folder_.recorded("exported") != weights_) {
      for (const std::filesystem::path& stale : {folder_.drafter(), folder_.gguf()}) std::filesystem::remove_all(stale);
      folder_.record("exported", weights_);
    }
    for (const auto& [format, out] : {std::pair("hf", folder_.drafter()), {"gguf", folder_.gguf()}}) {
      if (out == folder_.gguf() && !wants_gguf) continue;
      CommandLine line("export");
      line.set("drafter", {trained}).set("target", {settings_.train.target}).set("format", {format}).set("out", {out});
      announce(line, is_present(out));
      if (is_present(out)) continue;
      // A GGUF file's card lies beside it, and would stand in the way.
      std::filesystem::remove(out.string() + ".md");
      export_for_serving(request_.parse<ExportSettings>(line), context_.hub, context_.log);
    }
  }

  Speculation speculation(const std::filesystem::path& drafter) const {
    return Speculation::of(drafter, read_drafter_config(drafter, target_));
  }

  CommandLine eval_line() const {
    const VerdictSizes sizes = VerdictSizes::of(settings_, data_["on_gpu"]);
    const int64_t prompts = data_["test_prompts"];
    std::vector<std::string> drafters{folder_.drafter()};
    if (!settings_.train.init.empty()) drafters.push_back(settings_.train.init);
    CommandLine line = request_.eval_line();
    line.set("data", {is_present(folder_.test_answers()) ? folder_.test_answers() : folder_.test()})
        .set("drafter", drafters);
    line.set_number("limit", prompts)
        .set_number("batch", std::min<int64_t>(prompts, 32))
        .set_number("max-new-tokens", sizes.new_tokens);
    if (settings_.eval.concurrency.empty()) line.set("concurrency", sizes.loads);
    if (const int32_t whole = speculation(folder_.drafter()).draft_tokens;
        settings_.eval.draft_tokens.empty() && whole > 3)
      line.set("draft-tokens", {std::format("3,{}", whole)});
    return line.set("report", {folder_.report()});
  }

  Json measure_drafter() {
    const CommandLine line = eval_line();
    const Json earlier = folder_.recorded("eval");
    const bool is_done = earlier.is_object() && earlier["command"] == line.text() && earlier["weights"] == weights_ &&
                         is_present(folder_.report());
    announce(line, is_done);
    if (!is_done) {
      const Json findings = Json::parse(evaluate(request_.parse<EvalSettings>(line), context_).json);
      folder_.record("eval", {{"command", line.text()}, {"weights", weights_}, {"findings", findings}});
    }
    Json findings = folder_.recorded("eval")["findings"];
    Json of_drafter = findings;
    of_drafter.update(findings["drafters"].front());
    add_evaluation_to_export(folder_.drafter(), settings_.train.target, of_drafter, context_.hub, context_.log);
    return findings;
  }

  DistillOutput conclude(const Json& findings) const {
    const Json& verdict = findings["verdict"];
    Speculation served = speculation(folder_.drafter());
    served.samples_drafts = findings["drafts"] == "sampled";
    if (const Json fastest = verdict.value("fastest", Json::object());
        fastest.value("drafter", Json()) == folder_.drafter().string())
      served.draft_tokens = fastest["draft_tokens"];
    const std::vector<ServingCommand> commands = commands_for_servers(settings_, target_, served);
    const bool is_recommended = verdict["drafter"] == folder_.drafter().string();
    const bool is_gguf = settings_.server == "llama.cpp";
    const std::string upload =
        upload_command({.format = is_gguf ? "gguf" : "hf", .out = is_gguf ? folder_.gguf() : folder_.drafter()});
    const std::string verdict_text = std::format("{}{}", verdict["text"].get<std::string>(),
                                                 verdict.contains("fastest") ? "\n" + std::string(kServersDiffer) : "");
    const double length = findings["drafters"].front()["acceptance_length"];
    Json training = RunFolder(folder_.run()).summary();
    training.erase("settings");

    Json json = {{"status", "finished"},
                 {"drafter", folder_.drafter()},
                 {"report", folder_.report()},
                 {"card", folder_.drafter() / "README.md"},
                 {"gguf", is_present(folder_.gguf()) ? Json(folder_.gguf()) : Json()},
                 {"verdict", verdict},
                 {"acceptance_length", length},
                 {"commands", Json::object()},
                 {"upload_command", upload},
                 {"hours", folder_.recorded("seconds").get<double>() / 3600},
                 {"sources", data_["sources"]},
                 {"test_prompts", data_["test_prompts"]},
                 {"equivalents", equivalents_},
                 {"regenerate", folder_.recorded("regenerate")},
                 {"train", training},
                 {"eval", findings}};
    for (const ServingCommand& serving : commands) {
      if (!serving.command.empty()) json["commands"][serving.server] = serving.command;
    }
    return {0,
            std::format("\nThe drafter's acceptance length is {:.2f}, on {} that it has not seen.\n{}\n\n"
                        "drafter  {}, with its model card\nreport   {}\npublish  {}\n\nTo serve it{}:\n{}",
                        length, counted(findings["prompts"], "prompt"), verdict_text, folder_.drafter().string(),
                        folder_.report().string(), upload,
                        is_recommended || !verdict.contains("fastest") ? "" : " all the same", as_script(commands)),
            json_text(json)};
  }

  const DistillRequest& request_;
  const DistillSettings& settings_;
  const CommandContext& context_;
  const TargetConfig& target_;
  DistillFolder& folder_;
  const Json data_;
  std::optional<Budget> budget_;
  std::string weights_;  // the fingerprint of the trained drafter
  std::vector<std::string> equivalents_;
};

ChatModel open_chat_model(const DistillRequest& request) {
  DecodeSettings settings(1);
  static_cast<TargetSettings&>(settings) = request.settings.train;
  static_cast<DataSettings&>(settings) = request.settings.train;
  return {settings, request.context.hub, request.context.log};
}

}  // namespace

DistillOutput distill(const DistillRequest& request) {
  const TrainSettings& train = request.settings.train;
  if (request.context.launch.ranks > 1) {
    throw UserError("draftsmith distill", "runs on one host, and was started as several ranks",
                    "start it once, with --devices all; for several hosts, use `draftsmith train`");
  }
  check_data_weights(train);
  const ChatModel model = open_chat_model(request);
  CommandLine train_line = request.train_line();
  if (train.dry_run) {
    keep_to_servers(train_line, request, model.config(), true);
    const auto [text, json] = plan_stages(request, model, train_line);
    return {0, text, json_text(json)};
  }
  DistillFolder folder(request.settings, request.context.log);
  // A run that has begun keeps its architecture, whatever --server now says.
  const bool has_begun = is_present(folder.run());
  if (has_begun && folder.recorded("plain_for_servers") == true && !train_line.has("arch"))
    train_line.set("arch", {"dflash"});
  const bool is_plain_for_servers = keep_to_servers(train_line, request, model.config(), !has_begun);
  prepare_data(request, model, train_line, folder);
  if (!has_begun) folder.record("plain_for_servers", is_plain_for_servers);
  return Stages(request, model.config(), folder).run(std::move(train_line));
}

}  // namespace draftsmith
