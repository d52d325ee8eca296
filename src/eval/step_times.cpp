#include "eval/step_times.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace draftsmith {
namespace {

constexpr int64_t kWarmUpSteps = 2;

StepTime mean_of_steps(const std::vector<double>& seconds) {
  const auto count = static_cast<double>(seconds.size());
  const double mean = std::reduce(seconds.begin(), seconds.end()) / count;
  double squares = 0;
  for (const double step : seconds) squares += std::pow(step / mean - 1, 2);
  return {mean, std::hypot(std::sqrt(squares / (count - 1) / count), StepTime::kDrift)};
}

}  // namespace

std::vector<StepTime> time_steps(Target& target, Proposer* proposer, Generator::Settings settings,
                                 const std::vector<std::vector<int32_t>>& contexts,
                                 const std::vector<int32_t>& counts) {
  // Recurrent states are stored once every kStoreStateAfter tokens, so the timed steps are a multiple of that number.
  const int64_t steps = int64_t{ops::SequenceSlot::kStoreStateAfter} * (target.device().is_gpu() ? 3 : 1);
  int64_t new_tokens = 2;
  for (const int32_t count : counts) new_tokens += (kWarmUpSteps + steps) * (count + 1);
  int64_t longest = 0;
  int64_t in_all = 0;
  for (const std::vector<int32_t>& context : contexts) {
    longest = std::max(longest, std::ssize(context));
    in_all += std::ssize(context);
  }
  settings.batch = std::ssize(contexts);
  settings.length = longest + new_tokens;
  settings.usual_length = in_all / settings.batch + new_tokens + ops::kPageRows;
  settings.stops = [](std::span<const int32_t>) { return false; };
  settings.draft_tokens = counts.back();
  Generator generator(target.device(), target, proposer, settings);
  if (generator.batch() < settings.batch) return {};
  for (uint64_t key = 0; const std::vector<int32_t>& context : contexts)
    generator.submit({.prompt = context, .max_tokens = new_tokens, .key = ++key});
  while (generator.running() < settings.batch) {
    generator.advance();
    if (generator.decode_work().tokens > 0) return {};
  }

  std::vector<StepTime> times;
  for (const int32_t count : counts) {
    generator.limit_draft_tokens(count);
    times.push_back(mean_of_steps(generator.time_steps(kWarmUpSteps, steps)));
  }
  return generator.preemptions() == 0 ? times : std::vector<StepTime>();
}

}  // namespace draftsmith
