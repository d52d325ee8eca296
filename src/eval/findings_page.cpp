#include <algorithm>
#include <cmath>
#include <format>

#include "eval/findings.h"
#include "report/chart.h"
#include "report/page.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

std::string position_chart(const Evaluation& evaluation) {
  std::vector<Line> lines;
  for (const DrafterResult& result : evaluation.results) {
    Line& line = lines.emplace_back(Line{result.drafter.name});
    for (const double share : result.longest().acceptance.by_position)
      line.points.push_back({static_cast<double>(line.points.size() + 1), 100 * share});
  }
  return line_chart(lines, {.x_name = "position", .starts_at_zero = true});
}

// Each drafter has one line, which follows its best count of draft tokens at each load.
std::string load_chart(const Evaluation& evaluation) {
  std::vector<Line> lines;
  for (const DrafterResult& result : evaluation.results) {
    Line& line = lines.emplace_back(Line{result.drafter.name});
    for (const int64_t concurrency : evaluation.loads) {
      double best = NAN;
      for (const Candidate& candidate : candidates_at(evaluation, concurrency)) {
        if (candidate.result == &result)
          best = std::fmax(best, speed_up(evaluation, candidate, concurrency).value_or(Estimate{NAN}).value);
      }
      line.points.push_back({static_cast<double>(concurrency), best});
    }
  }
  Line& plain = lines.emplace_back(Line{"plain decoding"});
  for (const int64_t concurrency : evaluation.loads) plain.points.push_back({static_cast<double>(concurrency), 1});
  return line_chart(lines, {.x_name = "requests at once", .starts_at_zero = true});
}

TextTable context_table(const Evaluation& evaluation) {
  TextTable table = with_a_column_for_each_drafter("acceptance length by context", evaluation);
  for (size_t column = 1; const DrafterResult& result : evaluation.results) {
    for (const auto& [from, below, counts] : result.longest().acceptance.by_context) {
      table.set(std::format("{} to {} tokens", from, below - 1), column,
                std::format("{:.2f} in {}", counts.length(), counted(counts.passes, "pass")));
    }
    ++column;
  }
  return table;
}

// A character whose bytes lie in two tokens takes the colour of the first.
std::string coloured_answer(const Answer& answer, const Tokenizer& tokenizer) {
  constexpr size_t kMaxTokens = 400;
  std::vector<bool> is_accepted{false};
  for (const VerifyPass& pass : answer.passes) {
    for (int32_t token = 0; token < pass.committed; ++token) is_accepted.push_back(token < pass.accepted);
  }
  std::vector<std::string> runs(1);  // Every second run is accepted.
  for (size_t index = 0; index < std::min(kMaxTokens, answer.tokens.size()); ++index) {
    for (const char byte : tokenizer.decode(std::span(answer.tokens).subspan(index, 1))) {
      if (!is_continuation(byte) && is_accepted.at(index) != (runs.size() % 2 == 0)) runs.emplace_back();
      runs.back() += byte;
    }
  }
  std::string html;
  for (size_t run = 0; run < runs.size(); ++run)
    html += run % 2 == 1 ? std::format("<mark>{}</mark>", escape_html(runs[run])) : escape_html(runs[run]);
  return html + (answer.cut || answer.tokens.size() > kMaxTokens ? " …" : "");
}

std::string end_of_question(const Prompt& prompt, const Tokenizer& tokenizer) {
  constexpr size_t kMaxBytes = 400;
  return end_of(prompt.conversation ? prompt.conversation->messages.back().content : tokenizer.decode(prompt.tokens),
                kMaxBytes);
}

void add_examples(Page& page, const Candidate& shown, const ExampleTexts& texts) {
  const std::vector<PassCounts>& counts = shown.trial->acceptance.by_prompt;
  std::vector<size_t> order;
  for (size_t index = 0; index < counts.size(); ++index) {
    if (counts[index].passes > 0) order.push_back(index);
  }
  std::ranges::stable_sort(order, {}, [&](size_t index) { return counts[index].length(); });
  page.heading("Example answers");
  page.html(std::format("<p>The <mark>marked</mark> text was drafted by {}, and accepted.</p>\n",
                        escape_html(shown.to_text())));
  std::vector<size_t> places;
  for (const auto& [label, place] : {std::pair("A typical answer", order.size() / 2),
                                     {"The best drafted", order.size() - 1},
                                     {"The worst drafted", 0}}) {
    if (std::ranges::count(places, place) > 0) continue;
    const size_t index = order.at(places.emplace_back(place));
    page.html(std::format(
        "<h3>{}, with an acceptance length of {:.2f}</h3>\n<blockquote>{}</blockquote>\n<p class=\"answer\">{}</p>\n",
        label, counts[index].length(), escape_html(end_of_question(texts.prompts[index], texts.tokenizer)),
        coloured_answer(shown.trial->answers[index], texts.tokenizer)));
  }
}

}  // namespace

std::string findings_page(const EvalFindings& findings, const std::string& target, const ExampleTexts* examples) {
  const Evaluation& evaluation = *findings.evaluation;
  const Verdict& verdict = *findings.verdict;
  Page page(std::string(kEvalPageTitle) + target);
  page.note(method_sentence(evaluation));
  page.heading("Verdict");
  for (const Recommendation& advice : verdict.by_load) page.finding(advice.text);
  if (verdict.by_load.empty()) page.finding(verdict.text());
  if (verdict.has_speeds) {
    page.note(kServersDiffer);
    page.heading("Speed");
  }
  if (evaluation.plain && evaluation.loads.size() > 1)
    page.figure("Speed-up against load, at each drafter's best count of draft tokens", load_chart(evaluation));
  page.table(load_table(evaluation));

  page.heading("Acceptance");
  page.note("The acceptance length is the tokens committed for each pass of the target. Brackets hold 95% intervals.");
  page.table(draft_tokens_table(evaluation));
  page.table(comparison_table(evaluation));
  page.figure("Passes that accepted the draft token at each position, in percent", position_chart(evaluation));
  page.table(slice_table(evaluation));
  page.table(context_table(evaluation));

  if (findings.server != nullptr) {
    page.heading("The running server");
    page.paragraph(join(server_sentences(*findings.server, findings.gap), " "));
    page.list(findings.gap->likely_causes);
  }
  if (const std::string commands = verdict.commands(); !commands.empty()) {
    page.heading("Serving");
    page.code(commands);
  }
  if (examples != nullptr) {
    const DrafterResult& first = evaluation.results.front();
    add_examples(page, verdict.by_load.empty() ? Candidate{&first, &first.longest()} : verdict.by_load.front().fastest,
                 *examples);
  }
  return page.finish();
}

}  // namespace draftsmith
