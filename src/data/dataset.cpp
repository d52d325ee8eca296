#include "data/dataset.h"

#include <algorithm>
#include <deque>
#include <future>

#include "data/rows.h"
#include "data/sample_maker.h"
#include "io/host.h"

namespace draftsmith {
namespace {

// One thread reads the rows for all the workers, and can keep about this many of them busy.
constexpr int kMaxThreads = 16;

std::vector<Row> read_chunk(Rows& rows) {
  constexpr size_t kMaxRows = 512;
  constexpr size_t kEnoughBytes = size_t{1} << 20U;
  std::vector<Row> chunk;
  for (size_t bytes = 0; chunk.size() < kMaxRows && bytes < kEnoughBytes; bytes += chunk.back().text.json.size()) {
    std::optional<Row> row = rows.next();
    if (!row) break;
    chunk.push_back(std::move(*row));
  }
  return chunk;
}

std::vector<RowResult> make_samples(SampleMaker& maker, const std::vector<Row>& rows) {
  std::vector<RowResult> results;
  results.reserve(rows.size());
  for (const Row& row : rows) {
    RowResult& result = results.emplace_back(maker.account_for(row));
    result.file = row.file;
    result.line = row.text.line;
    result.place = row.place;
    std::ranges::sort(result.remarks);
    result.remarks.erase(std::ranges::unique(result.remarks).begin(), result.remarks.end());
  }
  return results;
}

}  // namespace

void for_each_row(const DatasetOptions& options, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                  const std::function<void(RowResult)>& visit) {
  const size_t threads = options.threads > 0 ? options.threads : std::min(usable_cores(), kMaxThreads);
  std::deque<SampleMaker> makers;
  makers.emplace_back(options, tokenizer, chat_template);
  Rows rows(options.files, {}, options.rules_version >= 3);
  std::deque<std::future<std::vector<RowResult>>> running;
  for (size_t started = 0;; ++started) {
    std::vector<Row> chunk = read_chunk(rows);
    if (chunk.empty() && running.empty()) return;
    std::vector<RowResult> finished;
    if (chunk.empty() || running.size() == threads) {
      finished = running.front().get();
      running.pop_front();
    }
    if (!chunk.empty()) {
      if (makers.size() == started % threads) makers.emplace_back(options, tokenizer, chat_template);
      running.push_back(
          std::async(std::launch::async, make_samples, std::ref(makers[started % threads]), std::move(chunk)));
    }
    for (RowResult& result : finished) visit(std::move(result));
  }
}

}  // namespace draftsmith
