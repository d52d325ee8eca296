#include "report/html_report.h"

#include <cmath>
#include <format>

#include "core/log.h"
#include "data/rows.h"
#include "report/chart.h"
#include "report/outlook.h"

namespace draftsmith {

Page::Facts data_facts(const DataSummary& data) {
  Page::Facts facts{
      {"Rows", std::format("{} of {} kept; {}", data.kept, data.rows, count_skips(data.skipped))},
      {"Samples", std::format("{}, with a median of {} tokens and at most {}", data.samples(), data.length_at(0.5),
                              data.length_at(1))},
      {"Tokens", std::format("{}, of which {} are supervised", data.tokens(), data.supervised_tokens)},
      {"Answers", std::format("{}, of which {} have reasoning", data.answers, data.answers_with_reasoning)}};
  if (data.clipped_tokens > 0)
    facts.emplace_back("Clipped", std::format("{} supervised tokens, by --max-length", data.clipped_tokens));
  return facts;
}

std::string render_report(const ReportHeader& header, std::string_view status, std::span<const StepMetrics> history) {
  constexpr int kMaxSkippedSteps = 20;
  Series loss, held_out_loss, acceptance, speed;
  const StepMetrics* best = nullptr;
  int64_t tokens = 0;
  double seconds = 0;
  int skipped_steps = 0;
  Page::Facts skipped;
  for (const StepMetrics& metrics : history) {
    const auto step = static_cast<double>(metrics.step);
    loss.push_back({step, metrics.loss});
    speed.push_back({step, metrics.tokens_per_second()});
    tokens += metrics.tokens;
    seconds += metrics.seconds;
    if (metrics.skipped() && ++skipped_steps <= kMaxSkippedSteps)
      skipped.emplace_back(std::format("Step {}", metrics.step), join(metrics.skipped_rows, ", "));
    if (!metrics.held_out || !std::isfinite(metrics.held_out->loss)) continue;
    held_out_loss.push_back({step, metrics.held_out->loss});
    acceptance.push_back({step, metrics.held_out->acceptance_length});
    if (best == nullptr || metrics.held_out->acceptance_length >= best->held_out->acceptance_length) best = &metrics;
  }

  const int64_t last_step = history.empty() ? 0 : history.back().step;
  Page::Facts overview{{"Status", std::format("{}, at step {} of {}", status, last_step, header.steps)}};
  if (best != nullptr) {
    overview.emplace_back("Best acceptance length",
                          std::format("{:.3f}, at step {}", best->held_out->acceptance_length, best->step));
  }
  if (seconds > 0) {
    overview.emplace_back("Trained on", std::format("{} tokens in {}, {:.0f} a second", tokens,
                                                    format_duration(seconds), static_cast<double>(tokens) / seconds));
  }
  Page page("Drafter for " + header.target);
  page.facts(overview);
  if (last_step == header.steps) page.finding(describe_outlook(history));
  page.heading("Progress");
  page.figure("Loss by step", line_chart({{"training", loss}, {"held out", held_out_loss}}));
  page.figure("Held-out acceptance length by step", line_chart({{"", acceptance}}));
  page.figure("Acceptance by position, of the best drafter",
              bar_chart(best != nullptr ? best->held_out->acceptance_by_position : std::span<const double>()));
  page.figure("Throughput by step, in tokens a second", line_chart({{"", speed}}));
  if (skipped_steps > 0) {
    page.heading(std::format("Steps skipped as not finite: {}", skipped_steps));
    page.facts(skipped);
  }
  page.heading("Data");
  page.facts(header.data);
  page.heading("Settings");
  page.facts(header.settings);
  return page.finish();
}

}  // namespace draftsmith
