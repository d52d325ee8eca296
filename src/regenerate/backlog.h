#pragma once

#include <atomic>
#include <mutex>

#include "core/json.h"
#include "decode/chat_model.h"
#include "regenerate/output.h"

namespace draftsmith {

// The rows that the output lacks, for any number of workers to take and hand back.
class Backlog {
 public:
  // Reads all rows once, and refuses an output that was made from others.
  Backlog(const DecodeSettings& settings, RegeneratedFile& output, Log& log);

  // Runs `work` on so many threads. The first failure makes the others stop, and is thrown.
  void work_on_threads(int64_t threads, const std::function<void(int64_t)>& work);
  bool abandoned() const { return abandoned_; }

  std::optional<Rewrite> take();
  void count_tokens(int64_t tokens) { tokens_ += tokens; }
  void finish(const Rewrite& rewrite);
  // Keeps the answers that the row has so far, if any.
  void end_early(Rewrite& rewrite, const SkipRow& cause);
  void skip(const Rewrite& rewrite, const SkipRow& cause);
  // The clock starts at the first call, so that loading is left out.
  void show_progress();

  // Sorts the output, and says what it holds. No row at all is a UserError.
  Json conclude();

 private:
  void check_earlier_rows();

  const DecodeSettings& settings_;
  RegeneratedFile& output_;
  Log& log_;
  RoleNames roles_;
  std::mutex mutex_;
  Rows rows_;
  Skips skips_;
  int64_t total_ = 0;
  int64_t earlier_;
  std::atomic<int64_t> tokens_ = 0;
  std::atomic<bool> abandoned_ = false;
  std::optional<Stopwatch> since_start_;
};

}  // namespace draftsmith
