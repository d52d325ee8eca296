#include "data/dataset.h"

#include <algorithm>
#include <format>

#include "core/error.h"
#include "data/row_reader.h"
#include "data/sample_maker.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

constexpr int64_t kRowsNamedPerCause = 5;

jinja::Value parse_row(const RowText& row) {
  if (row.too_long) throw SkipRow("row_too_long", std::format("it is longer than {} MiB", kMaxRowBytes >> 20U));
  try {
    return jinja::parse_json(row.json);
  } catch (const jinja::JsonError& error) {
    // A file can be cut inside a character.
    if (error.cut_short) {
      throw SkipRow("invalid_json", row.ends_file ? "the row does not end; the file looks cut short"
                                                  : "the line ends before its row does; write each row on one line");
    }
    if (!is_valid_utf8(row.json)) throw SkipRow("invalid_unicode", "it is not UTF-8; save the file as UTF-8");
    const bool half_character = std::string_view(error.what()).find("surrogate") != std::string_view::npos;
    throw SkipRow(half_character ? "invalid_unicode" : "invalid_json", error.what());
  }
}

RowResult convert(const RowText& row, SampleMaker& maker) {
  RowResult result;
  try {
    result.samples = maker.make(parse_row(row), result.remarks);
  } catch (const SkipRow& skip) {
    return {.skip = skip.cause, .detail = skip.what()};
  } catch (const jinja::TemplateError& error) {
    const std::string where = error.line > 0 ? std::format("line {} of the chat template: ", error.line) : "";
    return {.skip = "template_rejected", .detail = where + error.what()};
  }
  std::ranges::sort(result.remarks);
  result.remarks.erase(std::ranges::unique(result.remarks).begin(), result.remarks.end());
  return result;
}

std::string count_causes(const Dataset& dataset) {
  std::string causes;
  for (const auto& [cause, rows] : dataset.skipped) {
    causes += std::format("{}{} {}", causes.empty() ? "" : ", ", rows, cause);
  }
  return causes;
}

[[noreturn]] void refuse_empty(const DatasetOptions& options, const Dataset& dataset, const std::string& first_skip) {
  std::string files;
  for (const std::filesystem::path& file : options.files) files += (files.empty() ? "" : ", ") + file.string();
  const std::string why = dataset.rows == 0
                              ? "there are no rows"
                              : std::format("every row was skipped ({}); first, {}", count_causes(dataset), first_skip);
  throw UserError(files, "no supervised text: " + why,
                  R"(give rows such as {"messages": [{"role": "user", "content": "..."}, )"
                  R"({"role": "assistant", "content": "..."}]}, one a line)");
}

}  // namespace

void for_each_row(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                  const std::function<void(RowResult)>& visit) {
  SampleMaker maker(options, tokenizer, chat_template);
  // A mistake in the last file's name should not wait for the others to be read. A pipe can be opened only once.
  for (const std::filesystem::path& file : options.files) {
    if (!std::filesystem::is_other(file)) const RowReader check(file);
  }
  for (const std::filesystem::path& file : options.files) {
    RowReader reader(file);
    while (const std::optional<RowText> row = reader.next()) {
      RowResult result = convert(*row, maker);
      result.place = std::format("{}:{}", file.string(), row->line);
      for (Sample& sample : result.samples) {
        sample.file = &file - options.files.data();
        sample.line = row->line;
      }
      visit(std::move(result));
    }
  }
}

Dataset load_dataset(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                     Log& log) {
  Dataset dataset;
  std::map<std::string, int64_t> remarks;
  std::string first_skip;
  int64_t kept = 0;
  int64_t tokens = 0;
  int64_t supervised = 0;
  for_each_row(options, tokenizer, chat_template, [&](RowResult row) {
    if (++dataset.rows % 10'000 == 0) log.progress(std::format("data: {} rows read", dataset.rows));
    if (!row.skip.empty()) {
      if (first_skip.empty()) first_skip = row.place + ": " + row.detail;
      if (++dataset.skipped[row.skip] <= kRowsNamedPerCause) {
        log.warn(std::format("{}: skipped ({}): {}", row.place, row.skip, row.detail));
      }
      return;
    }
    ++kept;
    for (const std::string& remark : row.remarks) ++remarks[remark];
    for (Sample& sample : row.samples) {
      tokens += std::ssize(sample.tokens);
      supervised += std::ranges::count(sample.supervised, 1);
      sample.tokens.shrink_to_fit();
      sample.supervised.shrink_to_fit();
      dataset.samples.push_back(std::move(sample));
    }
  });
  if (kept == 0) refuse_empty(options, dataset, first_skip);

  const std::string causes = dataset.skipped.empty() ? "" : " (" + count_causes(dataset) + ")";
  log.info(std::format("data: {} rows, {} kept, {} skipped{}; {} samples, {} tokens, {} supervised", dataset.rows, kept,
                       dataset.rows - kept, causes, dataset.samples.size(), tokens, supervised));
  for (const auto& [remark, rows] : remarks) log.info(std::format("data: {} of {} rows {}", rows, kept, remark));
  return dataset;
}

}  // namespace draftsmith
