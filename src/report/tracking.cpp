#include "report/tracking.h"

#include <cmath>
#include <format>
#include <fstream>
#include <nlohmann/json.hpp>

#include "io/files.h"

namespace draftsmith {
namespace {

constexpr std::string_view kMetricsName = "metrics.jsonl";

std::optional<StepMetrics> parse_line(const std::string& line) try {
  return StepMetrics::from_json(Json::parse(line));
} catch (const Json::exception&) {
  return {};
}

}  // namespace

Tracking::Tracking(const std::filesystem::path& folder, int64_t step, ReportHeader header, Log& log)
    : folder_(folder),
      header_(std::move(header)),
      metrics_(folder / kMetricsName, O_WRONLY | O_CREAT),
      events_(folder / "tensorboard") {
  std::ifstream in(folder / kMetricsName, std::ios::binary);
  int64_t end = 0;
  for (std::string line; std::getline(in, line);) {
    end += std::ssize(line) + 1;
    const std::optional<StepMetrics> metrics = parse_line(line);
    if (!metrics) continue;
    if (metrics->step > step) break;
    history_.push_back(*metrics);
    add_events(*metrics);
    size_ = end;
  }
  // An editor may have dropped the final newline.
  if (size_ > 0) metrics_.write_at(size_ - 1, std::as_bytes(std::span("\n", 1)));
  metrics_.truncate(size_);
  if (std::ssize(history_) < step)
    log.warn(
        std::format("{} has only {} of the {} steps so far", (folder / kMetricsName).string(), history_.size(), step));
}

void Tracking::record(const StepMetrics& metrics) {
  const std::string line = json_text(metrics.to_json()) + '\n';
  try {
    metrics_.write_at(size_, std::as_bytes(std::span(line)));
  } catch (const UserError&) {
    metrics_.truncate(size_);
    throw;
  }
  size_ += std::ssize(line);
  history_.push_back(metrics);
  add_events(metrics);
}

void Tracking::add_events(const StepMetrics& metrics) {
  std::vector<EventFile::Scalar> scalars{{"train/loss", metrics.loss},
                                         {"train/gradient_norm", metrics.gradient_norm},
                                         {"train/learning_rate", metrics.learning_rate},
                                         {"speed/tokens_per_second", metrics.tokens_per_second()},
                                         {"speed/waiting_seconds", metrics.waiting_seconds}};
  if (const auto& held_out = metrics.held_out) {
    scalars.push_back({"eval/loss", held_out->loss});
    scalars.push_back({"eval/acceptance_length", held_out->acceptance_length});
    for (const auto& [source, length] : held_out->acceptance_by_source) {
      if (held_out->acceptance_by_source.size() > 1) scalars.push_back({"eval_by_source/" + source, length});
    }
    for (int position = 0; const double share : held_out->acceptance_by_position)
      scalars.push_back({std::format("eval_by_slot/{:02}", ++position), share});
  }
  std::erase_if(scalars, [](const EventFile::Scalar& scalar) { return !std::isfinite(scalar.value); });
  events_.add(metrics.step, metrics.time, scalars);
}

void Tracking::write_report(std::string_view status) const {
  write_text_file(folder_ / "report.html", render_report(header_, status, history_));
}

}  // namespace draftsmith
