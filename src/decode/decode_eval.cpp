#include "decode/decode_eval.h"

#include <algorithm>
#include <format>

#include "core/random.h"
#include "decode/load_target.h"
#include "model/drafter/files.h"
#include "model/drafter/served.h"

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

DrafterFiles DrafterFiles::open(const std::string& name, const TargetConfig& target, const HubSettings& hub, Log& log) {
  const DrafterConfig config = read_drafter_config(locate_model(name, ModelFiles::kWithoutWeights, hub, log), target);
  const std::filesystem::path folder = locate_model(name, ModelFiles::kAll, hub, log);
  return {name, folder, config, DrafterRecord::read(open_drafter_weights(folder, config))};
}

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
  for (const DrafterFiles& files : inputs.drafters) {
    proposers.push_back(ServedDrafter::maker(files.config));
    if (settings.adapter.empty() && !files.record.sources.adapter.empty()) {
      log.warn(std::format("{} was trained with --adapter {}; pass it here too, unless the target has it merged",
                           files.name, files.record.sources.adapter));
    }
  }
  const Precision precision =
      choose_decoding_precision(device, settings.machine.precision, inputs.model.config(), proposers, decoding.length);
  log.info(std::format("decoding {} prompts in {}", inputs.prompts.size(), precision.name));
  const std::unique_ptr<Target> target =
      load_whole_target(device, settings, inputs.model.config(),
                        open_target_weights(settings, inputs.model.config(), hub, log), precision, log);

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
  for (const DrafterFiles& files : inputs.drafters) {
    ServedDrafter drafter(device, files.config, precision.activations);
    drafter.load(files.folder, log);
    Result& result = evaluation.results.emplace_back(answer_with(&drafter, files.name));
    if (!files.record.run.empty()) result.drafter_step = files.record.step;
    result.acceptance = AcceptanceStatistics::of(result.answers, files.config.block_size);
  }
  if (inputs.with_baseline) evaluation.baseline = answer_with(nullptr, "plain decoding");
  return evaluation;
}

}  // namespace draftsmith
