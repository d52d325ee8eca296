#include "eval/evaluation.h"

#include <algorithm>
#include <format>
#include <set>

#include "core/random.h"
#include "core/stopwatch.h"
#include "decode/load_target.h"
#include "eval/answer_parts.h"
#include "eval/prefill_trials.h"
#include "job/target_check.h"
#include "model/mtp_head.h"

namespace draftsmith {
namespace {

// Returns the numbers of draft tokens to try with one drafter, in ascending order.
std::vector<int32_t> counts_for(const DrafterSource& drafter, const EvalSettings& settings, int32_t also, Log& log) {
  const int32_t most = drafter.max_draft_tokens();
  std::set<int32_t> counts;
  for (const int64_t count : settings.draft_tokens) {
    if (count > most)
      log.warn(
          std::format("{} drafts at most {} tokens, so it has that many in place of {}", drafter.name, most, count));
    counts.insert(static_cast<int32_t>(std::min<int64_t>(count, most)));
  }
  if (counts.empty()) counts = drafter.is_mtp() ? std::set{3, 7} : std::set{most};
  if (also > 0 && also <= most) counts.insert(also);
  return {counts.begin(), counts.end()};
}

void add_slices(DrafterResult& result, const Evaluation::Inputs& inputs) {
  const std::vector<Answer>& answers = result.longest().answers;
  const Tokenizer& tokenizer = inputs.model.tokenizer();
  std::vector<std::vector<std::string_view>> parts;
  for (const Answer& answer : answers) {
    std::vector<std::string> pieces;
    pieces.reserve(answer.tokens.size());
    for (const int32_t& token : answer.tokens) pieces.push_back(tokenizer.decode({&token, 1}));
    parts.push_back(
        parts_of_answer(tokenizer.decode(inputs.prompts[answer.id].tokens), pieces, inputs.model.format().syntax()));
  }
  result.by_part =
      slices_of(answers, [&](const Answer& answer, int64_t token) { return std::string(parts[answer.id][token]); });
  result.by_source =
      slices_of(answers, [&](const Answer& answer, int64_t) { return inputs.prompts[answer.id].source; });
  if (inputs.settings.by.empty()) return;
  result.by_field = slices_of(answers, [&](const Answer& answer, int64_t) { return inputs.prompts[answer.id].group; });
}

// Runs the trials of one proposer after another on the loaded target.
class TrialRunner {
 public:
  TrialRunner(Target& target, const Evaluation::Inputs& inputs, Generator::Settings decoding,
              std::set<int64_t> timed_loads, Log& log)
      : target_(target),
        inputs_(inputs),
        decoding_(std::move(decoding)),
        timed_loads_(std::move(timed_loads)),
        log_(log) {}

  // `proposer` is null for plain decoding, which drafts 0 tokens.
  std::vector<Trial> run(Proposer* proposer, const std::string& name, const std::vector<int32_t>& counts) {
    std::vector<Trial> trials;
    trials.reserve(counts.size());
    for (const int32_t count : counts)
      trials.push_back(answer_prompts(
          proposer, counts.size() > 1 ? std::format("{}, {}", name, counted(count, "draft token")) : name, count));
    for (const int64_t concurrency : timed_loads_) {
      log_.progress(std::format("{}: timing {} requests at once", name, concurrency));
      const std::vector<StepTime> times =
          time_steps(target_, proposer, decoding_, contexts_for(concurrency, trials.front().answers), counts);
      if (times.empty()) log_.warn(std::format("{}: the memory does not hold {} requests at once", name, concurrency));
      for (size_t i = 0; i < times.size(); ++i) trials[i].step_times[concurrency] = times[i];
    }
    return trials;
  }

 private:
  // A server's requests are at all stages of their answers, so each context is a prompt with a part of its answer.
  std::vector<std::vector<int32_t>> contexts_for(int64_t concurrency, std::span<const Answer> answers) {
    // Every drafter is timed on the same contexts.
    if (first_answers_.empty()) first_answers_.assign(answers.begin(), answers.end());
    std::vector<std::vector<int32_t>> contexts;
    for (int64_t request = 0; request < concurrency; ++request) {
      const Answer& answer = first_answers_[request % first_answers_.size()];
      const size_t written = concurrency == 1 ? answer.tokens.size() / 2 : mix(request) % answer.tokens.size();
      std::ranges::copy(std::span(answer.tokens).first(written),
                        std::back_inserter(contexts.emplace_back(inputs_.prompts[answer.id].tokens)));
    }
    return contexts;
  }

  // Loading and tuning kernels must not count against whichever drafter comes first.
  void warm_up(Generator& generator) const {
    for (int64_t i = 0; i < generator.batch(); ++i)
      generator.submit({.prompt = {inputs_.prompts.front().tokens.back()}, .max_tokens = 2});
    while (!generator.idle()) generator.advance();
  }

  Trial answer_prompts(Proposer* proposer, const std::string& name, int32_t count) const {
    const EvalSettings& settings = inputs_.settings;
    Generator::Settings decoding = decoding_;
    decoding.draft_tokens = count;
    Generator generator(target_.device(), target_, proposer, decoding);
    if (generator.batch() < decoding.batch)
      log_.warn(std::format("{}: the memory holds a batch of only {}", name, generator.batch()));
    warm_up(generator);
    const Generator::Work before = generator.decode_work();
    for (int64_t id = 0; id < std::ssize(inputs_.prompts); ++id)
      generator.submit(
          {id, inputs_.prompts[id].tokens, settings.max_new_tokens, random_key(settings.machine.seed, id)});
    Trial trial{count, std::vector<Answer>(inputs_.prompts.size())};
    const Stopwatch watch;
    for (int64_t done = 0; !generator.idle();) {
      for (Answer& answer : generator.advance()) {
        trial.answers[answer.id] = std::move(answer);
        ++done;
      }
      log_.progress(std::format("{}: {} of {} prompts answered", name, done, inputs_.prompts.size()),
                    Log::Extent::after(watch.seconds(), done, std::ssize(inputs_.prompts)));
    }
    const Generator::Work& after = generator.decode_work();
    if (after.tokens == before.tokens) {
      throw UserError(settings.target, "every answer ended at its first token, so there is nothing to measure",
                      "check --chat-template, --max-length and --max-new-tokens");
    }
    trial.tokens_per_second =
        Generator::Work{after.tokens - before.tokens, after.seconds - before.seconds}.tokens_per_second();
    trial.acceptance = AcceptanceStatistics::of(trial.answers, count + 1);
    if (timed_loads_.empty()) {
      trial.step_times[decoding.batch] = {static_cast<double>(decoding.batch) * trial.acceptance.total.length() /
                                          trial.tokens_per_second};
    }
    return trial;
  }

  Target& target_;
  const Evaluation::Inputs& inputs_;
  Generator::Settings decoding_;
  std::set<int64_t> timed_loads_;
  Log& log_;
  std::vector<Answer> first_answers_;
};

Generator::Settings decoding_settings(const Evaluation::Inputs& inputs) {
  const EvalSettings& settings = inputs.settings;
  int64_t longest = 0;
  for (const Prompt& prompt : inputs.prompts) longest = std::max(longest, std::ssize(prompt.tokens));
  return {.batch = std::min(settings.batch.value_or(1), std::ssize(inputs.prompts)),
          .length = std::min(longest + settings.max_new_tokens, settings.length_limit()),
          .sampling = settings.sampling({}),
          .stops = [&model = inputs.model](std::span<const int32_t> answer) { return model.stops(answer); },
          .prefix_cache = settings.machine.prefix_cache,
          .samples_drafts = settings.drafts == "sampled" && settings.temperature > 0};
}

using RunTrials =
    std::function<std::vector<Trial>(Proposer&, const std::string& name, const std::vector<int32_t>& counts)>;

bool adds_mtp(const Evaluation::Inputs& inputs, const std::optional<TargetCheckpoint>& checkpoint) {
  return inputs.settings.compares_with_mtp && std::ranges::none_of(inputs.drafters, &DrafterSource::is_mtp) &&
         checkpoint && MtpHead::is_in(*checkpoint);
}

// Loads and measures each named drafter in turn, and then the target's MTP head.
std::vector<DrafterResult> measure_drafters(Device& device, const Evaluation::Inputs& inputs, DType activations,
                                            const std::optional<TargetCheckpoint>& checkpoint,
                                            const RunTrials& run_trials, Log& log) {
  std::vector<DrafterResult> results;
  const auto measure = [&](const DrafterSource& drafter, bool is_named) {
    const std::vector<int32_t> counts =
        counts_for(drafter, inputs.settings, results.empty() ? inputs.server_draft_tokens : 0, log);
    const std::unique_ptr<Proposer> proposer = drafter.load(device, activations, checkpoint, log);
    DrafterResult result{drafter, is_named, run_trials(*proposer, drafter.name, counts)};
    add_slices(result, inputs);
    results.push_back(std::move(result));
  };
  for (const DrafterSource& drafter : inputs.drafters) measure(drafter, true);
  try {
    if (adds_mtp(inputs, checkpoint)) measure({DrafterSource::kMtp}, false);
  } catch (const UserError& error) {
    log.warn(std::format("the target's MTP head is left out of the comparison: {}", error.fault()));
  }
  return results;
}

Evaluation evaluate_from_prefills(Device& device, const Evaluation::Inputs& inputs, std::vector<MakeProposer> proposers,
                                  const HubSettings& hub, Log& log) {
  const EvalSettings& settings = inputs.settings;
  const TargetConfig& config = inputs.model.config();
  const Precision precision = smallest_decoding_precision(device, settings.machine.precision, config);
  const std::optional<TargetCheckpoint> checkpoint = open_target_weights(settings, config, hub, log);
  for (const DrafterSource& drafter : inputs.drafters) drafter.require_in(checkpoint);
  if (adds_mtp(inputs, checkpoint)) proposers.push_back(DrafterSource{DrafterSource::kMtp}.maker(config));
  PrefillTrials trials(device, inputs, checkpoint, precision, proposers, log);
  Evaluation evaluation{.results = measure_drafters(device, inputs, precision.activations, checkpoint,
                                                    std::bind_front(&PrefillTrials::run, &trials), log),
                        .batch = 1,
                        .field = settings.by,
                        .device = device.description(),
                        .precision = std::string(precision.name)};
  evaluation.first_choice_share = trials.first_choice_share();
  if (trials.first_choice_share() < kLowFirstChoiceShare) {
    log.warn(
        "these answers do not look like the target's own, so the acceptance length is probably too low; "
        "`draftsmith regenerate --endpoint URL` rewrites them");
  }
  return evaluation;
}

}  // namespace

const Trial* DrafterResult::with(int32_t draft_tokens) const {
  const auto found = std::ranges::find(trials, draft_tokens, &Trial::draft_tokens);
  return found != trials.end() ? &*found : nullptr;
}

const DrafterResult* Evaluation::mtp() const {
  const auto found = std::ranges::find_if(results, &DrafterSource::is_mtp, &DrafterResult::drafter);
  return found != results.end() ? &*found : nullptr;
}

std::optional<int64_t> Evaluation::answers_as_plain(const Trial& trial) const {
  if (!plain || samples_drafts) return std::nullopt;
  return std::ranges::count_if(trial.answers,
                               [&](const Answer& answer) { return answer.tokens == plain->answers[answer.id].tokens; });
}

Evaluation Evaluation::run(Device& device, const Inputs& inputs, const HubSettings& hub, Log& log) {
  const EvalSettings& settings = inputs.settings;
  const TargetConfig& config = inputs.model.config();
  const Generator::Settings decoding = decoding_settings(inputs);
  std::vector<MakeProposer> proposers;
  for (const DrafterSource& drafter : inputs.drafters) {
    proposers.push_back(drafter.maker(config));
    drafter.warn_of_missing_adapter(settings.adapter, log);
  }
  if (inputs.from_prefills) return evaluate_from_prefills(device, inputs, proposers, hub, log);
  const Precision precision =
      choose_decoding_precision(device, settings.machine.precision, config, proposers, decoding.length);
  const std::optional<TargetCheckpoint> checkpoint = open_target_weights(settings, config, hub, log);
  for (const DrafterSource& drafter : inputs.drafters) drafter.require_in(checkpoint);
  log.info(std::format("decoding {} in {}", counted(std::ssize(inputs.prompts), "prompt"), precision.name));
  const std::unique_ptr<Target> target = load_whole_target(device, settings, config, checkpoint, precision, log);

  const std::set loads(settings.concurrency.begin(), settings.concurrency.end());
  Evaluation evaluation{.loads = loads.empty() ? std::vector{decoding.batch} : std::vector(loads.begin(), loads.end()),
                        .loads_are_timed_apart = !loads.empty(),
                        .sampling = decoding.sampling,
                        .samples_drafts = decoding.samples_drafts,
                        .batch = decoding.batch,
                        .field = settings.by,
                        .device = device.description(),
                        .precision = std::string(precision.name)};
  TrialRunner runner(*target, inputs, decoding, loads, log);
  evaluation.results = measure_drafters(
      device, inputs, precision.activations, checkpoint,
      [&](Proposer& proposer, const std::string& name, const std::vector<int32_t>& counts) {
        return runner.run(&proposer, name, counts);
      },
      log);
  if (settings.baseline) evaluation.plain = runner.run(nullptr, "plain decoding", {0}).front();
  return evaluation;
}

}  // namespace draftsmith
