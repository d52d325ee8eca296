#include <algorithm>
#include <format>
#include <map>
#include <nlohmann/json.hpp>

#include "core/convert.h"
#include "decode/decode_eval.h"

namespace draftsmith {
namespace {

int64_t count_same_answers(const DecodeEval::Result& first, const DecodeEval::Result& second) {
  return std::ranges::count_if(first.answers,
                               [&](const Answer& answer) { return answer.tokens == second.answers[answer.id].tokens; });
}

// Formats a table with one column for each drafter. Rows appear in the order in which they are first set.
class SideBySide {
 public:
  explicit SideBySide(size_t columns) : widths_(columns) {}

  void set(const std::string& row, size_t column, const std::string& text) {
    if (!cells_.contains(row)) order_.push_back(row);
    cells_.try_emplace(row, widths_.size(), "-").first->second[column] = text;
    widths_[column] = std::max(widths_[column], text.size());
  }
  std::string to_text() const {
    std::string text;
    for (const std::string& row : order_) {
      text += std::format("{:<36}", row);
      for (size_t column = 0; column < widths_.size(); ++column)
        text += std::format("  {:>{}}", cells_.at(row)[column], widths_[column]);
      text += '\n';
    }
    return text;
  }

 private:
  std::vector<size_t> widths_;
  std::vector<std::string> order_;
  std::map<std::string, std::vector<std::string>> cells_;
};

Json result_json(const DecodeEval::Result& result, const std::optional<DecodeEval::Result>& baseline) {
  const AcceptanceStatistics& acceptance = result.acceptance;
  Json json = {{"drafter", result.drafter},
               {"acceptance_length", acceptance.total.length()},
               {"acceptance_interval", acceptance.interval ? Json(*acceptance.interval) : Json()},
               {"committed_tokens", acceptance.total.committed},
               {"verify_passes", acceptance.total.passes},
               {"per_position", acceptance.by_position},
               {"tokens_per_second", result.tokens_per_second},
               {"answers_as_baseline", baseline ? Json(count_same_answers(result, *baseline)) : Json()}};
  if (result.drafter_step) json["drafter_step"] = *result.drafter_step;
  for (const auto& [from, below, counts] : acceptance.by_context) {
    json["by_context_length"].push_back(
        {{"from", from}, {"below", below}, {"acceptance_length", counts.length()}, {"verify_passes", counts.passes}});
  }
  return json;
}

}  // namespace

std::string DecodeEval::to_text() const {
  SideBySide table(results.size());
  const auto add_rows = [&](const auto& add) {
    for (size_t column = 0; column < results.size(); ++column)
      add(results[column], [&](const std::string& row, const std::string& text) { table.set(row, column, text); });
  };
  add_rows([&](const Result& result, const auto& set) {
    const auto& interval = result.acceptance.interval;
    set("drafter", result.drafter);
    set("acceptance length", std::format("{:.3f}", result.acceptance.total.length()));
    set("  95% interval", interval ? std::format("{:.2f} to {:.2f}", interval->first, interval->second) : "-");
    set("tokens/s", std::format("{:.1f}", result.tokens_per_second));
    if (!baseline) return;
    set(std::format("  over plain decoding's {:.1f}", baseline->tokens_per_second),
        std::format("{:.2f} times", result.tokens_per_second / baseline->tokens_per_second));
    set("answers equal to plain decoding's",
        std::format("{} of {}", count_same_answers(result, *baseline), result.answers.size()));
  });
  add_rows([](const Result& result, const auto& set) {
    for (int position = 1; const double share : result.acceptance.by_position)
      set(std::format("position {} accepted", position++), std::format("{:.1f}%", 100 * share));
  });
  add_rows([](const Result& result, const auto& set) {
    for (const auto& [from, below, counts] : result.acceptance.by_context) {
      set(std::format("after {} to {} tokens", from, below - 1),
          std::format("{:.2f} in {} passes", counts.length(), counts.passes));
    }
  });
  const auto differs = [&](const Result& result) {
    return count_same_answers(result, *baseline) < std::ssize(result.answers);
  };
  const std::string rounding = baseline && std::ranges::any_of(results, differs)
                                   ? std::format(
                                         "some answers differ, as expected: a block and a single token are summed in "
                                         "different orders, and {} rounding decides close calls\n",
                                         precision == "fp32" ? "FP32" : "BF16")
                                   : "";
  return table.to_text() + rounding +
         std::format("{} prompts, {}, batch {}, {} on {}", results.front().answers.size(), sampling.to_text(), batch,
                     precision, device);
}

Json DecodeEval::to_json() const {
  Json all = Json::array();
  for (const Result& result : results) all.push_back(result_json(result, baseline));
  Json json = results.size() == 1 ? all.front() : Json::object();
  json.update({{"baseline_tokens_per_second", baseline ? Json(baseline->tokens_per_second) : Json()},
               {"prompts", results.front().answers.size()},
               {"temperature", shortest(sampling.temperature)},
               {"top_k", sampling.top_k},
               {"top_p", shortest(sampling.top_p)},
               {"repetition_penalty", shortest(sampling.penalties.repetition)},
               {"frequency_penalty", shortest(sampling.penalties.frequency)},
               {"presence_penalty", shortest(sampling.penalties.presence)},
               {"batch", batch},
               {"device", device},
               {"precision", precision},
               {"drafters", all}});
  return json;
}

}  // namespace draftsmith
