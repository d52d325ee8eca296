#pragma once

#include <functional>
#include <map>
#include <span>

#include "core/log.h"
#include "data/batch_join.h"
#include "data/conversation.h"
#include "data/row_reader.h"

namespace draftsmith {

struct Row {
  RowText text;
  int64_t number = 0;  // from 1, over all files
  int64_t file = 0;
  std::string place;  // file:line
  bool has_ambiguous_batch_id = false;

  // Parses the row, which must be a JSON object. Throws SkipRow.
  jinja::Value parse() const;
};

// The rows of several files, in order. A line of a batch's output becomes part of its input's row.
class Rows {
 public:
  explicit Rows(std::vector<std::filesystem::path> files, std::optional<int64_t> limit = {}, bool joins_batches = true);

  std::optional<Row> next();

 private:
  std::vector<std::filesystem::path> files_;
  int64_t limit_;
  int64_t file_ = 0;
  int64_t count_ = 0;
  std::optional<RowReader> reader_;
  bool joins_batches_;
  std::optional<BatchJoin> batches_;
};

// Runs `work`, and returns why it skipped its row, if it did.
std::optional<SkipRow> catch_skip(const std::function<void()>& work);

void warn_of_skip(const std::string& place, const SkipRow& skip, Log& log);
// Returns a text such as "3 skipped (2 of one cause, 1 of another)".
std::string count_skips(const std::map<std::string, int64_t>& by_cause);

// Counts skipped rows by cause, and names the first few of each.
class Skips {
 public:
  static constexpr int64_t kRowsNamedPerCause = 5;

  explicit Skips(Log& log) : log_(log) {}

  void add(const std::string& place, const SkipRow& skip);
  void unless_skipped(const std::string& place, const std::function<void()>& work);

  int64_t count() const { return count_; }
  const std::map<std::string, int64_t>& by_cause() const { return by_cause_; }
  std::string summary() const { return count_skips(by_cause_); }
  // Throws the UserError for data that has no usable row. `lack` says what is missing. Without a `remedy`,
  // it shows a valid row, unless the rows were only too long.
  [[noreturn]] void refuse_empty(std::span<const std::filesystem::path> files, std::string_view lack,
                                 std::string_view remedy = "") const;

 private:
  Log& log_;
  int64_t count_ = 0;
  std::map<std::string, int64_t> by_cause_;
  std::string first_;
};

}  // namespace draftsmith
