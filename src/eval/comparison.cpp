#include "eval/comparison.h"

#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <ranges>

#include "model/drafter/files.h"

namespace draftsmith {
namespace {

bool do_the_same_work(const Candidate& first, const Candidate& second) {
  if (first.trial->draft_tokens != second.trial->draft_tokens) return false;
  if (first.result == nullptr || second.result == nullptr) return first.result == second.result;
  const auto shape_of = [](const DrafterSource& drafter) {
    return drafter.config ? drafter_config_json(*drafter.config) : Json();
  };
  return shape_of(first.result->drafter) == shape_of(second.result->drafter);
}

}  // namespace

std::string Candidate::to_text() const {
  if (result == nullptr) return "plain decoding";
  return std::format("{} with {}", is_mtp() ? "the target's MTP head" : result->drafter.name,
                     counted(trial->draft_tokens, "draft token"));
}

std::vector<Candidate> candidates_at(const Evaluation& evaluation, int64_t concurrency) {
  std::vector<Candidate> candidates;
  for (const DrafterResult& result : evaluation.results) {
    for (const Trial& trial : result.trials) candidates.push_back({&result, &trial});
  }
  if (evaluation.plain) candidates.push_back({nullptr, &*evaluation.plain});
  std::erase_if(candidates, [&](const Candidate& one) { return !one.trial->step_times.contains(concurrency); });
  return candidates;
}

Estimate speed_ratio(const Candidate& first, const Candidate& second, int64_t concurrency) {
  const std::vector<PassCounts>& above = first.trial->acceptance.by_prompt;
  const std::vector<PassCounts>& below = second.trial->acceptance.by_prompt;
  // Any difference between the times of equal work is noise.
  if (do_the_same_work(first, second)) return scaled_length_ratio(above, below, 1, 0);
  const StepTime& own = first.trial->step_times.at(concurrency);
  const StepTime& other = second.trial->step_times.at(concurrency);
  return scaled_length_ratio(above, below, other.seconds / own.seconds, std::hypot(own.error, other.error));
}

std::optional<Estimate> speed_up(const Evaluation& evaluation, const Candidate& candidate, int64_t concurrency) {
  if (!evaluation.plain || !evaluation.plain->step_times.contains(concurrency)) return std::nullopt;
  return speed_ratio(candidate, {nullptr, &*evaluation.plain}, concurrency);
}

std::vector<LengthComparison> compare_lengths(const Evaluation& evaluation) {
  const DrafterResult& first = evaluation.results.front();
  std::vector<LengthComparison> comparisons;
  for (const DrafterResult& other : evaluation.results | std::views::drop(1)) {
    LengthComparison pair{{&first, &first.longest()}, {&other, &other.longest()}};
    for (const Trial& trial : first.trials) {
      if (const Trial* alike = other.with(trial.draft_tokens)) pair = {{&first, &trial}, {&other, alike}};
    }
    pair.difference =
        length_difference(pair.first.trial->acceptance.by_prompt, pair.second.trial->acceptance.by_prompt);
    comparisons.push_back(pair);
  }
  return comparisons;
}

}  // namespace draftsmith
