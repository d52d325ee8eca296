#pragma once

#include <map>
#include <span>

#include "core/json.h"
#include "core/log.h"
#include "data/dataset.h"

namespace draftsmith {

// Accounts for every row of a data set. It names no path, so it holds for any copy of the files.
struct DataSummary {
  using Files = std::span<const std::filesystem::path>;
  struct SkippedRow {
    int64_t file = 0;
    int64_t line = 0;
    std::string cause;
    std::string detail;

    std::string place(Files files) const;
  };

  int64_t rows = 0;
  int64_t kept = 0;
  int64_t supervised_tokens = 0;
  int64_t answers = 0;
  int64_t answers_with_reasoning = 0;
  std::map<std::string, int64_t> skipped;  // by cause
  std::map<std::string, int64_t> remarks;  // how many rows have each remark
  std::vector<SkippedRow> examples;        // the first few rows of each cause
  std::map<int64_t, int64_t> lengths;      // how many samples have each length

  int64_t clipped_tokens = 0;  // the supervised tokens that --max-length takes away
  int64_t needed_length = 0;   // the length that would keep them

  void add(const RowResult& row);
  int64_t samples() const;
  int64_t tokens() const;
  // Returns the smallest length that this share of the samples does not exceed.
  int64_t length_at(double share) const;

  void warn_of_examples(Files files, Log& log) const;
  // Warns if more than 1% of the supervised tokens are clipped. `condition` says what a longer limit would also need.
  void warn_of_clipping(Log& log, std::string_view condition = "") const;
  void log_totals(Log& log) const;
  Json to_json() const;
  // Throws the JSON library's exceptions.
  static DataSummary from_json(const Json& json);
};

}  // namespace draftsmith
