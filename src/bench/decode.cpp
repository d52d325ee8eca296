#include "bench/decode.h"

#include <numeric>
#include <optional>

#include "decode/generator.h"
#include "model/drafter/served.h"

namespace draftsmith {

DecodeTimes benchmark_decoding(Device& device, const TargetConfig& config, const Precision& precision,
                               const Workload& workload, uint64_t seed) {
  // Recurrent states are stored once every kStoreStateAfter steps, so the timed steps are a multiple of that number.
  const int64_t steps = round_up(workload.steps, ops::SequenceSlot::kStoreStateAfter);
  Target target(device, config, precision);
  target.randomise(seed);
  DecodeTimes times;
  std::optional<ImposedRouting> routing;
  if (const ExpertsSpec* experts = config.experts()) {
    // A pass has at most 8,192 rows, unless one prompt and its answer are longer.
    const int64_t rows = std::max<int64_t>(8192, workload.context + 256 * (workload.warm_up_steps + steps + 3));
    target.impose_routing(routing.emplace(device, *experts, rows, false, seed).logits);
  }

  const auto time_steps = [&](const std::string& name, Proposer* drafter, int64_t batch, ops::Sampling sampling) {
    const int64_t new_tokens =
        (workload.warm_up_steps + steps + 2) * (drafter != nullptr ? drafter->max_draft_tokens() + 1 : 1) + 1;
    Generator generator(device, target, drafter, {batch, workload.context + new_tokens, sampling});
    const Workload prompts{.tokens = generator.batch() * workload.context, .document_length = workload.context};
    for (uint64_t key = 0; Sample& prompt : prompts.documents(config.vocabulary, seed))
      generator.submit({.prompt = std::move(prompt.tokens), .max_tokens = new_tokens, .key = ++key});
    while (generator.decode_work().tokens == 0) generator.advance();
    std::vector<double> seconds = generator.time_steps(workload.warm_up_steps, steps);
    times.batch = generator.running();
    times.prompt_tokens_per_second = generator.prefill_work().tokens_per_second();
    if (workload.profile) {
      std::ranges::move(profile_operations(
                            device, [&] { return name; }, [&] { generator.advance(); }),
                        std::back_inserter(times.profile));
    }
    return seconds;
  };
  const auto mean = [](const std::vector<double>& values) {
    return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  };

  times.plain_step_seconds = mean(time_steps("plain", nullptr, 1, {}));
  {
    ServedDrafter drafter(device, benchmark_drafter(config, workload), precision.activations);
    drafter.randomise(seed);
    times.cycle_seconds = mean(time_steps("cycle", &drafter, 1, {}));
    if (workload.batch * (drafter.max_draft_tokens() + 1) <= Generator::kMaxRowsWorthVerifying) {
      const double seconds = mean(time_steps("batch cycle", &drafter, workload.batch, {}));
      if (times.batch == workload.batch) times.batch_cycle_seconds = seconds;
    }
  }
  // These are the sampling settings that Qwen recommends for its models.
  const double step_seconds = mean(time_steps("batch", nullptr, workload.batch, {0.7F, 20, 0.95F}));
  times.batch_tokens_per_second = static_cast<double>(times.batch) / step_seconds;
  if (routing) times.load = ImposedRouting(device, *config.experts(), times.batch, false, seed).load;
  return times;
}

}  // namespace draftsmith
