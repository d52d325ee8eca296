#include "data/summary.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "data/rows.h"

namespace draftsmith {

std::string DataSummary::SkippedRow::place(Files files) const {
  return std::format("{}:{}", static_cast<size_t>(file) < files.size() ? files[file].string() : "?", line);
}

void DataSummary::add(const RowResult& row) {
  ++rows;
  clipped_tokens += row.clipped_tokens;
  needed_length = std::max(needed_length, row.needed_length);
  if (!row.skip.empty()) {
    if (++skipped[row.skip] <= Skips::kRowsNamedPerCause)
      examples.push_back({row.file, row.line, row.skip, row.detail});
    return;
  }
  ++kept;
  answers += row.answers;
  answers_with_reasoning += row.answers_with_reasoning;
  for (const std::string& remark : row.remarks) ++remarks[remark];
  for (const Sample& sample : row.samples) {
    ++lengths[std::ssize(sample.tokens)];
    supervised_tokens += std::ranges::count(sample.loss_mask, 1);
  }
}

int64_t DataSummary::samples() const {
  int64_t total = 0;
  for (const auto& [length, count] : lengths) total += count;
  return total;
}

int64_t DataSummary::tokens() const {
  int64_t total = 0;
  for (const auto& [length, count] : lengths) total += length * count;
  return total;
}

int64_t DataSummary::length_at(double share) const {
  double left = share * static_cast<double>(samples());
  for (const auto& [length, count] : lengths) {
    left -= static_cast<double>(count);
    if (left <= 0) return length;
  }
  return 0;
}

void DataSummary::warn_of_examples(Files files, Log& log) const {
  for (const SkippedRow& row : examples) warn_of_skip(row.place(files), {row.cause, row.detail}, log);
}

void DataSummary::warn_of_clipping(Log& log, std::string_view condition) const {
  const double percent =
      100 * static_cast<double>(clipped_tokens) / static_cast<double>(clipped_tokens + supervised_tokens);
  if (percent > 1)
    log.warn(std::format("the length limit clips {:.{}f}% of the supervised tokens; --max-length {} would keep them{}",
                         percent, percent < 10 ? 1 : 0, needed_length, condition));
}

void DataSummary::log_totals(Log& log) const {
  log.info(std::format("data: {}, {} kept, {}; {}, {} tokens, {} supervised", counted(rows, "row"), kept,
                       count_skips(skipped), counted(samples(), "sample"), tokens(), supervised_tokens));
  for (const auto& [remark, count] : remarks) log.info(std::format("data: {} of {} rows {}", count, kept, remark));
}

Json DataSummary::to_json() const {
  Json named = Json::array();
  for (const SkippedRow& row : examples) named.push_back({row.file, row.line, row.cause, row.detail});
  return {{"rows", rows},
          {"kept", kept},
          {"supervised_tokens", supervised_tokens},
          {"answers", answers},
          {"answers_with_reasoning", answers_with_reasoning},
          {"skipped", skipped},
          {"remarks", remarks},
          {"examples", named},
          {"lengths", lengths},
          {"clipped_tokens", clipped_tokens},
          {"needed_length", needed_length}};
}

DataSummary DataSummary::from_json(const Json& json) {
  DataSummary summary{json.at("rows"),
                      json.at("kept"),
                      json.at("supervised_tokens"),
                      json.at("answers"),
                      json.at("answers_with_reasoning"),
                      json.at("skipped"),
                      json.at("remarks")};
  for (const Json& row : json.at("examples")) summary.examples.push_back({row.at(0), row.at(1), row.at(2), row.at(3)});
  json.at("lengths").get_to(summary.lengths);
  summary.clipped_tokens = json.value("clipped_tokens", int64_t{0});
  summary.needed_length = json.value("needed_length", int64_t{0});
  return summary;
}

}  // namespace draftsmith
