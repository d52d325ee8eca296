#include "data/rows.h"

#include <format>

#include "core/error.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

std::string list_causes(const std::map<std::string, int64_t>& by_cause) {
  std::vector<std::string> counts;
  counts.reserve(by_cause.size());
  for (const auto& [cause, rows] : by_cause) counts.push_back(std::format("{} {}", rows, cause));
  return join(counts, ", ");
}

}  // namespace

jinja::Value Row::parse() const try {
  if (text.too_long) throw SkipRow("row_too_long", std::format("it is longer than {} MiB", kMaxRowBytes >> 20U));
  if (!text.csv_fault.empty()) throw SkipRow("invalid_csv", text.csv_fault);
  if (has_ambiguous_batch_id) {
    throw SkipRow("ambiguous_batch_id",
                  "several lines have its custom_id, so its reply is not known; give each batch ids of its own");
  }
  jinja::Value row = jinja::parse_json(text.json);
  if (!row.is_dict()) throw SkipRow("unknown_form", "the row is " + row.type_name() + ", not an object");
  return row;
} catch (const jinja::JsonError& error) {
  // This is checked before the encoding, because a file can be cut inside a character.
  if (error.cut_short) {
    throw SkipRow("invalid_json", text.ends_file ? "the row does not end; the file looks cut short"
                                                 : "the line ends before its row does; write each row on one line");
  }
  if (!is_valid_utf8(text.json)) throw SkipRow("invalid_unicode", "it is not UTF-8; save the file as UTF-8");
  if (text.json.starts_with("{'")) throw SkipRow("invalid_json", "it is a Python dict; write it with json.dumps");
  const bool half_character = holds(error.what(), "surrogate");
  throw SkipRow(half_character ? "invalid_unicode" : "invalid_json", error.what());
}

Rows::Rows(std::vector<std::filesystem::path> files, std::optional<int64_t> limit, bool joins_batches)
    : files_(std::move(files)), limit_(limit.value_or(INT64_MAX)), joins_batches_(joins_batches) {
  // Every file is opened now, so that a mistake in the last one's name does not wait for the others to be read. Pipes
  // are left out, since they can be opened only once.
  for (const std::filesystem::path& file : files_) {
    if (std::error_code unseen; !std::filesystem::is_other(file, unseen)) const RowReader check(file);
  }
}

std::optional<Row> Rows::next() {
  if (joins_batches_ && !batches_) batches_.emplace(files_);
  while (count_ < limit_ && file_ < std::ssize(files_)) {
    if (!reader_) reader_.emplace(files_[file_]);
    std::optional<RowText> text = reader_->next();
    if (!text) {
      ++file_;
      reader_.reset();
      continue;
    }
    const BatchJoin::Line line = batches_ ? batches_->join(file_, *text) : BatchJoin::Line::kRow;
    if (line == BatchJoin::Line::kJoined) continue;
    std::string place = std::format("{}:{}", files_[file_].string(), text->line);
    return Row{std::move(*text), ++count_, file_, std::move(place), line == BatchJoin::Line::kAmbiguous};
  }
  return std::nullopt;
}

std::optional<SkipRow> catch_skip(const std::function<void()>& work) try {
  work();
  return std::nullopt;
} catch (const SkipRow& skip) {
  return skip;
} catch (const jinja::TemplateError& error) {
  const std::string where = error.line > 0 ? std::format("line {} of the chat template: ", error.line) : "";
  return SkipRow("template_rejected", where + error.what());
}

void warn_of_skip(const std::string& place, const SkipRow& skip, Log& log) {
  log.warn(std::format("{}: skipped ({}): {}", place, skip.cause, skip.what()));
}

std::string count_skips(const std::map<std::string, int64_t>& by_cause) {
  int64_t count = 0;
  for (const auto& [cause, rows] : by_cause) count += rows;
  return count == 0 ? "0 skipped" : std::format("{} skipped ({})", count, list_causes(by_cause));
}

void Skips::add(const std::string& place, const SkipRow& skip) {
  if (++count_ == 1) first_ = place + ": " + skip.what();
  if (++by_cause_[skip.cause] <= kRowsNamedPerCause) warn_of_skip(place, skip, log_);
}

void Skips::unless_skipped(const std::string& place, const std::function<void()>& work) {
  if (const std::optional<SkipRow> skip = catch_skip(work)) add(place, *skip);
}

void Skips::refuse_empty(std::span<const std::filesystem::path> files, std::string_view lack,
                         std::string_view remedy) const {
  if (remedy.empty() && by_cause_.size() == 1 && by_cause_.contains("prompt_fills_max_length"))
    remedy = "raise --max-length";
  const std::string why = count_ == 0
                              ? "there are no rows"
                              : std::format("every row was skipped ({}); first, {}", list_causes(by_cause_), first_);
  throw UserError(join(std::vector<std::string>(files.begin(), files.end()), ", "), std::format("{}: {}", lack, why),
                  !remedy.empty() ? remedy
                                  : R"(give rows such as {"messages": [{"role": "user", "content": "..."}, )"
                                    R"({"role": "assistant", "content": "..."}]}, one a line)");
}

}  // namespace draftsmith
