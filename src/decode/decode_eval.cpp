#include "decode/decode_eval.h"

#include <algorithm>
#include <format>

#include "core/random.h"
#include "decode/load_target.h"

namespace draftsmith {
namespace {

// Loading and tuning kernels must not count against whichever drafter comes first.
void warm_up(Generator& generator, const std::vector<int32_t>& prompt) {
  for (int64_t i = 0; i < generator.batch(); ++i) generator.submit({.prompt = {prompt.back()}, .max_tokens = 2});
  while (!generator.idle()) generator.advance();
}

DecodeEval::Result answer_prompts(Generator& generator, const DecodeEval::Inputs& inputs, const std::string& name,
                                  Log& log) {
  warm_up(generator, inputs.prompts.front());
  const Generator::Work before = generator.decode_work();
  for (int64_t id = 0; id < std::ssize(inputs.prompts); ++id)
    generator.submit(
        {id, inputs.prompts[id], inputs.settings.max_new_tokens, random_key(inputs.settings.machine.seed, id)});
  DecodeEval::Result result{.drafter = name, .answers = std::vector<Answer>(inputs.prompts.size())};
  for (size_t done = 0; !generator.idle();) {
    for (Answer& answer : generator.advance()) {
      result.answers[answer.id] = std::move(answer);
      ++done;
    }
    log.progress(std::format("{}: {} of {} prompts answered", name, done, inputs.prompts.size()));
  }
  const Generator::Work& after = generator.decode_work();
  if (after.tokens == before.tokens) {
    throw UserError(inputs.settings.target, "every answer ended at its first token, so there is nothing to measure",
                    "check --chat-template, --max-length and --max-new-tokens");
  }
  result.tokens_per_second =
      Generator::Work{after.tokens - before.tokens, after.seconds - before.seconds}.tokens_per_second();
  return result;
}

}  // namespace

DecodeEval DecodeEval::run(Device& device, const Inputs& inputs, const HubSettings& hub, Log& log) {
  const DecodeSettings& settings = inputs.settings;
  const int64_t longest = std::ssize(std::ranges::max(inputs.prompts, {}, &std::vector<int32_t>::size));
  const Generator::Settings decoding{
      .batch = std::min(settings.batch.value_or(1), std::ssize(inputs.prompts)),
      .length = std::min(longest + settings.max_new_tokens, settings.length_limit()),
      .sampling = settings.sampling({}),
      .stops = [&](std::span<const int32_t> answer) { return inputs.model.stops(answer); },
      .prefix_cache = settings.machine.prefix_cache};
  std::vector<MakeProposer> proposers;
  for (const DrafterSource& files : inputs.drafters) {
    proposers.push_back(files.maker(inputs.model.config()));
    files.warn_of_missing_adapter(settings.adapter, log);
  }
  const Precision precision =
      choose_decoding_precision(device, settings.machine.precision, inputs.model.config(), proposers, decoding.length);
  log.info(std::format("decoding {} prompts in {}", inputs.prompts.size(), precision.name));
  const std::optional<TargetCheckpoint> checkpoint = open_target_weights(settings, inputs.model.config(), hub, log);
  const std::unique_ptr<Target> target =
      load_whole_target(device, settings, inputs.model.config(), checkpoint, precision, log);

  DecodeEval evaluation{.sampling = decoding.sampling,
                        .batch = decoding.batch,
                        .device = device.description(),
                        .precision = std::string(precision.name)};
  const auto answer_with = [&](Proposer* proposer, const std::string& name) {
    Generator generator(device, *target, proposer, decoding);
    if (generator.batch() < decoding.batch)
      log.warn(std::format("{}: the memory holds a batch of only {}", name, generator.batch()));
    return answer_prompts(generator, inputs, name, log);
  };
  for (const DrafterSource& files : inputs.drafters) {
    Result& result = evaluation.results.emplace_back(
        answer_with(files.load(device, precision.activations, checkpoint, log).get(), files.name));
    if (!files.record.run.empty()) result.drafter_step = files.record.step;
    result.acceptance = AcceptanceStatistics::of(result.answers, files.max_draft_tokens() + 1);
  }
  if (inputs.with_baseline) evaluation.baseline = answer_with(nullptr, "plain decoding");
  return evaluation;
}

}  // namespace draftsmith
