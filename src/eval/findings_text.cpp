#include <algorithm>
#include <format>

#include "eval/findings.h"

namespace draftsmith {
namespace {

std::string percent(double share) { return std::format("{:.1f}%", 100 * share); }

// Describes each drafter's longest trial.
TextTable overview_table(const Evaluation& evaluation) {
  TextTable table = with_a_column_for_each_drafter("drafter", evaluation);
  const auto add_rows = [&](const auto& add) {
    for (size_t column = 1; const DrafterResult& result : evaluation.results) {
      add(result.longest(), [&](const std::string& row, const std::string& text) { table.set(row, column, text); });
      ++column;
    }
  };
  add_rows([&](const Trial& trial, const auto& set) {
    const auto& interval = trial.acceptance.interval;
    set("draft tokens", std::to_string(trial.draft_tokens));
    set("acceptance length", std::format("{:.3f}", trial.acceptance.total.length()));
    set("  95% interval", interval ? std::format("{:.2f} to {:.2f}", interval->first, interval->second) : "-");
    if (const std::optional<int64_t> same = evaluation.answers_as_plain(trial))
      set("answers equal to plain decoding's", std::format("{} of {}", *same, trial.answers.size()));
    // The table of loads gives the speeds that the verdict goes by.
    if (evaluation.loads_are_timed_apart || evaluation.first_choice_share) return;
    set("tokens/s", std::format("{:.1f}", trial.tokens_per_second));
    if (const std::optional<Trial>& plain = evaluation.plain) {
      set(std::format("  over plain decoding's {:.1f}", plain->tokens_per_second),
          std::format("{:.2f} times", trial.tokens_per_second / plain->tokens_per_second));
    }
  });
  add_rows([](const Trial& trial, const auto& set) {
    for (int position = 1; const double share : trial.acceptance.by_position)
      set(std::format("position {} accepted", position++), percent(share));
  });
  add_rows([](const Trial& trial, const auto& set) {
    for (const auto& [from, below, counts] : trial.acceptance.by_context) {
      set(std::format("after {} to {} tokens", from, below - 1),
          std::format("{:.2f} in {}", counts.length(), counted(counts.passes, "pass")));
    }
  });
  return table;
}

std::string rounding_note(const Evaluation& evaluation) {
  const auto differs = [&](const DrafterResult& result) {
    return evaluation.answers_as_plain(result.longest()).value_or(INT64_MAX) < evaluation.prompts();
  };
  if (std::ranges::none_of(evaluation.results, differs)) return "";
  return std::format(
      "some answers differ, as expected: a block and a single token are summed in different orders, and {} rounding "
      "decides close calls\n",
      evaluation.precision == "fp32" ? "FP32" : "BF16");
}

void add_evaluation_paragraphs(const Evaluation& evaluation, std::vector<std::string>& paragraphs) {
  paragraphs.push_back(overview_table(evaluation).to_text() + '\n' + rounding_note(evaluation) +
                       method_sentence(evaluation));
  const auto has_several_counts = [](const DrafterResult& result) { return result.trials.size() > 1; };
  if (std::ranges::any_of(evaluation.results, has_several_counts))
    paragraphs.push_back(draft_tokens_table(evaluation).to_text());
  for (const TextTable& table : {comparison_table(evaluation), slice_table(evaluation)}) {
    if (!table.rows.empty()) paragraphs.push_back(table.to_text());
  }
  if (evaluation.loads_are_timed_apart) paragraphs.push_back(load_table(evaluation).to_text());
}

std::string server_paragraph(const ServerTrial& server, const ServerGap* gap) {
  std::vector<std::string> lines = server_sentences(server, gap);
  std::vector<std::string> shares;
  for (const double share : server.by_position()) shares.push_back(percent(share));
  if (!shares.empty()) lines.insert(lines.begin() + 1, "Accepted there, by position: " + join(shares, ", "));
  if (gap != nullptr) {
    for (const std::string& cause : gap->likely_causes) lines.push_back("- " + cause);
  }
  return join(lines, "\n");
}

}  // namespace

std::string findings_text(const EvalFindings& findings) {
  std::vector<std::string> paragraphs;
  if (findings.evaluation != nullptr) add_evaluation_paragraphs(*findings.evaluation, paragraphs);
  if (findings.server != nullptr) paragraphs.push_back(server_paragraph(*findings.server, findings.gap));
  if (findings.verdict != nullptr) {
    paragraphs.push_back("Verdict\n" + findings.verdict->text());
    if (findings.verdict->has_speeds) paragraphs.back().append("\n").append(kServersDiffer);
    if (const std::string commands = findings.verdict->commands(); !commands.empty()) paragraphs.push_back(commands);
  }
  return join(paragraphs, "\n\n");
}

}  // namespace draftsmith
