#include "commands/eval.h"

#include <format>
#include <nlohmann/json.hpp>

#include "commands/devices.h"
#include "decode/load_target.h"
#include "eval/findings.h"
#include "io/files.h"

namespace draftsmith {
namespace {

void refuse_incomplete(const EvalSettings& settings) {
  constexpr std::string_view kSeeHelp = "see `draftsmith eval --help`";
  if (settings.drafters.empty() && settings.endpoint.url.empty())
    throw UserError("draftsmith eval", "--drafter is required, or --endpoint", kSeeHelp);
  if (!settings.drafters.empty() && settings.target.empty())
    throw UserError("draftsmith eval", "--target is required with --drafter", kSeeHelp);
  // No Hugging Face id has a comma, but --concurrency and --draft-tokens take lists with them.
  for (const std::string& name : settings.drafters) {
    if (name.find(',') != std::string::npos && !is_present(name))
      throw UserError("--drafter " + name, "is not a folder", "separate several drafters by spaces, not by commas");
  }
  if (!settings.drafters.empty()) return;
  for (const auto& [flag, is_given] : {std::pair("--draft-tokens", !settings.draft_tokens.empty()),
                                       {"--drafts", settings.drafts != "greedy"},
                                       {"--concurrency", !settings.concurrency.empty()},
                                       {"--by", !settings.by.empty()},
                                       {"--report", !settings.report.empty()}}) {
    if (is_given)
      throw UserError(flag, "applies to Draftsmith's own decoding, and not to a server",
                      "add --target and --drafter, or leave it out; --batch sets the number of requests that a server "
                      "gets at once");
  }
}

// A report that cannot be written is refused before the work that it would describe.
void prepare_report(const std::filesystem::path& file) {
  if (is_present(file) && !holds(start_of_file(file), std::format("<title>{}", kEvalPageTitle)) &&
      !(std::filesystem::is_regular_file(file) && std::filesystem::is_empty(file)))
    throw UserError(file.string(), "is already there, and is not a report of `eval`",
                    "name a new file, such as eval.html");
  if (!file.has_filename()) throw UserError(file.string(), "is a folder", "name a file, such as eval.html");
  std::error_code reported_by_opening;
  std::filesystem::create_directories(file.parent_path(), reported_by_opening);
  const AtomicFile never_committed(file);
}

bool must_use_prefills(Device& device, const EvalSettings& settings, const ChatModel& model,
                       std::span<const DrafterSource> drafters, Log& log) {
  std::vector<MakeProposer> proposers;
  for (const DrafterSource& drafter : drafters) proposers.push_back(drafter.maker(model.config()));
  if (can_decode(device, settings.machine.precision, model.config(), proposers)) return false;
  log.warn(
      std::format("{} has no room to decode the target{}, so greedy drafts are measured against the data's answers, "
                  "without speeds; "
                  "the flags for sampling and loads have no effect",
                  device.description(),
                  can_decode(device, "auto", model.config(), proposers)
                      ? std::format(" without --precision {}", Precision::smallest(device, model.config()).name)
                      : ""));
  return true;
}

EvalOutput output_of(const EvalFindings& findings) {
  return {findings_text(findings), json_text(findings_json(findings))};
}

}  // namespace

EvalOutput evaluate(EvalSettings settings, const CommandContext& context) {
  Log& log = context.log;
  refuse_incomplete(settings);
  if (!settings.report.empty()) prepare_report(settings.report);
  if (settings.drafts == "sampled" && settings.temperature.value_or(0) == 0)
    log.warn("--drafts sampled changes nothing at temperature 0; pass the --temperature that you serve with");
  HubCommits commits;
  const HubSettings hub = context.hub.pinned_to(commits);
  std::optional<ChatModel> model;
  if (!settings.target.empty()) model.emplace(settings, hub, log);
  std::vector<Prompt> prompts = read_prompts(settings, model ? &*model : nullptr, hub, log);
  std::vector<DrafterSource> drafters;
  drafters.reserve(settings.drafters.size());
  for (const std::string& name : settings.drafters)
    drafters.push_back(DrafterSource::open(name, model.value().config(), hub, log));

  // The server goes first, since it decides the count of draft tokens to compare at.
  std::optional<ServerTrial> server;
  if (!settings.endpoint.url.empty()) {
    complete_endpoint(settings.endpoint, settings.target, hub, log);
    server = ServerTrial::run(settings, prompts, log);
    if (drafters.empty()) return output_of({.server = &*server});
    log.info(server_sentences(*server, nullptr).front());
  }

  const std::unique_ptr<Device> device = open_machine(settings.machine, context, log);
  check_kernels(*device, settings.machine, false, context, log);
  const bool from_prefills = must_use_prefills(*device, settings, model.value(), drafters, log);
  if (from_prefills && server) {
    log.warn("only the server is measured, since a comparison with it needs the same answers");
    return output_of({.server = &*server});
  }
  if (from_prefills) prompts = with_recorded_answers(prompts, settings, model.value(), log);
  const Evaluation evaluation =
      Evaluation::run(*device,
                      {settings, model.value(), drafters, prompts,
                       server && !server->may_draft_more ? server->draft_tokens : 0, from_prefills},
                      hub, log);
  const Verdict verdict = Verdict::of(evaluation, {settings.target, model.value().config(), !settings.adapter.empty()});
  const std::optional<ServerGap> gap =
      server ? std::optional(ServerGap::of(*server, evaluation, prompts)) : std::nullopt;
  const EvalFindings findings{&evaluation, &verdict, server ? &*server : nullptr, gap ? &*gap : nullptr};
  if (!settings.report.empty()) {
    const ExampleTexts examples{prompts, model.value().tokenizer()};
    write_text_file(settings.report,
                    findings_page(findings, settings.target, settings.shows_answers ? &examples : nullptr));
    log.info(std::format(
        "the report is in {}{}", settings.report.string(),
        settings.shows_answers ? "; it quotes a few prompts and answers, which --no-answers leaves out" : ""));
  }
  return output_of(findings);
}

}  // namespace draftsmith
