#pragma once

#include <atomic>
#include <mutex>

#include "core/json.h"
#include "decode/chat_model.h"
#include "regenerate/output.h"

namespace draftsmith {

// Hands the rows that the output still lacks to any number of workers, and collects their results.
class Backlog {
 public:
  // Reads all rows once, and refuses an output file that was made from different rows.
  Backlog(const DecodeSettings& settings, RegeneratedFile& output, double time_limit, Log& log);

  // Runs `work` on `threads` threads. The first failure stops the other threads, and is then rethrown.
  void work_on_threads(int64_t threads, const std::function<void(int64_t)>& work);
  bool abandoned() const { return abandoned_; }
  // Returns whether to give up the remaining rows. The time limit counts from the first call of show_progress(), and
  // holds only once the output has a few rows, and more than are under way.
  bool is_out_of_time();

  // Calls RegeneratedFile::require_same() from any thread.
  void require_same(const std::string& name, const std::string& value);

  std::optional<Rewrite> take();
  void count_tokens(int64_t tokens) { tokens_ += tokens; }
  void count_draft_tokens(int64_t accepted) { draft_tokens_ += accepted; }
  void count_prefill_tokens(int64_t tokens) { prefill_tokens_ += tokens; }
  void finish(const Rewrite& rewrite);
  // Ends a row early. The row is written with the answers that it has so far, or is skipped if it has none.
  void end_early(Rewrite& rewrite, const SkipRow& cause);
  void skip(const Rewrite& rewrite, const SkipRow& cause);
  // Logs the progress. The clock starts at the first call, so that the rate leaves out the time for loading.
  void show_progress();

  // Sorts the output file and returns its summary. Throws UserError if no row was regenerated.
  Json conclude();

 private:
  void check_earlier_rows();

  const DecodeSettings& settings_;
  RegeneratedFile& output_;
  Log& log_;
  RowOptions row_options_;
  double time_limit_;
  std::mutex mutex_;
  Rows rows_;
  Skips skips_;
  int64_t total_ = 0;
  int64_t taken_ = 0;
  int64_t earlier_;
  std::atomic<int64_t> tokens_ = 0;
  std::atomic<int64_t> draft_tokens_ = 0;
  std::atomic<int64_t> prefill_tokens_ = 0;
  std::atomic<bool> abandoned_ = false;
  std::optional<Stopwatch> since_start_;
};

}  // namespace draftsmith
