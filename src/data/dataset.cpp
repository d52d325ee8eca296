#include "data/dataset.h"

#include <algorithm>
#include <format>

#include "data/rows.h"
#include "data/sample_maker.h"

namespace draftsmith {

void for_each_row(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                  const std::function<void(RowResult)>& visit) {
  SampleMaker maker(options, tokenizer, chat_template);
  Rows rows(options.files);
  while (const std::optional<Row> row = rows.next()) {
    RowResult result{.place = row->place};
    if (const auto skip = catch_skip([&] { result.samples = maker.make(row->parse(), result.remarks); }))
      result = {.place = row->place, .skip = skip->cause, .detail = skip->what()};
    std::ranges::sort(result.remarks);
    result.remarks.erase(std::ranges::unique(result.remarks).begin(), result.remarks.end());
    for (Sample& sample : result.samples) {
      sample.file = row->file;
      sample.line = row->text.line;
    }
    visit(std::move(result));
  }
}

Dataset load_dataset(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                     Log& log) {
  Dataset dataset;
  std::map<std::string, int64_t> remarks;
  Skips skips(log);
  int64_t kept = 0;
  int64_t tokens = 0;
  int64_t supervised = 0;
  for_each_row(options, tokenizer, chat_template, [&](RowResult row) {
    if (++dataset.rows % 10'000 == 0) log.progress(std::format("data: {} rows read", dataset.rows));
    if (!row.skip.empty()) {
      skips.add(row.place, {row.skip, row.detail});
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
  if (kept == 0) skips.refuse_empty(options.files, "no supervised text");

  dataset.skipped = skips.by_cause();
  log.info(std::format("data: {} rows, {} kept, {}; {} samples, {} tokens, {} supervised", dataset.rows, kept,
                       skips.summary(), dataset.samples.size(), tokens, supervised));
  for (const auto& [remark, rows] : remarks) log.info(std::format("data: {} of {} rows {}", rows, kept, remark));
  return dataset;
}

}  // namespace draftsmith
