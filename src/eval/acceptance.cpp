#include "eval/acceptance.h"

#include <algorithm>
#include <bit>

namespace draftsmith {

AcceptanceStatistics AcceptanceStatistics::of(std::span<const Answer> answers, int64_t rows) {
  constexpr uint32_t kFirstRangeBelow = 128;
  AcceptanceStatistics statistics{.by_position = std::vector<double>(rows - 1)};
  std::map<int64_t, PassCounts> by_range_end;
  for (const Answer& answer : answers) {
    PassCounts& of_answer = statistics.by_prompt.emplace_back();
    for (const VerifyPass& pass : answer.passes) {
      const uint32_t below = std::max(kFirstRangeBelow, std::bit_ceil(static_cast<uint32_t>(pass.context) + 1));
      for (PassCounts* counts : {&statistics.total, &of_answer, &by_range_end[below]}) {
        counts->committed += pass.committed;
        ++counts->passes;
      }
      for (int32_t position = 0; position < pass.accepted; ++position) ++statistics.by_position[position];
    }
    // Plain decoding records no passes, and takes one for each token after the first.
    if (rows == 1) {
      of_answer.committed = of_answer.passes = std::ssize(answer.tokens) - 1;
      statistics.total.committed = statistics.total.passes += of_answer.passes;
    }
  }
  for (double& share : statistics.by_position) share /= static_cast<double>(statistics.total.passes);
  for (const auto& [below, counts] : by_range_end)
    statistics.by_context.push_back({below == kFirstRangeBelow ? 0 : below / 2, below, counts});
  statistics.interval = acceptance_length(statistics.by_prompt).interval;
  if (statistics.interval)
    statistics.interval->second = std::min(statistics.interval->second, static_cast<double>(rows));
  return statistics;
}

std::vector<Slice> slices_of(std::span<const Answer> answers,
                             const std::function<std::string(const Answer&, int64_t token)>& name_of) {
  std::map<std::string, std::map<int64_t, PassCounts>> by_name_and_answer;
  for (const Answer& answer : answers) {
    for (int64_t token = 1; const VerifyPass& pass : answer.passes) {
      PassCounts& counts = by_name_and_answer[name_of(answer, token)][answer.id];
      counts = {counts.committed + pass.committed, counts.passes + 1};
      token += pass.committed;
    }
  }
  std::vector<Slice> slices;
  for (const auto& [name, by_answer] : by_name_and_answer) {
    Slice& slice = slices.emplace_back(Slice{name, std::ssize(by_answer)});
    std::vector<PassCounts> by_prompt;
    for (const auto& [id, counts] : by_answer) slice.passes += by_prompt.emplace_back(counts).passes;
    slice.length = acceptance_length(by_prompt);
  }
  std::ranges::stable_sort(slices, std::greater(), &Slice::passes);
  return slices;
}

}  // namespace draftsmith
