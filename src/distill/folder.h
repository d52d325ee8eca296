#pragma once

#include <nlohmann/json.hpp>

#include "core/json.h"
#include "core/stopwatch.h"
#include "distill/settings.h"
#include "io/folder_lock.h"

namespace draftsmith {

// Names the files of a `distill` job, and keeps its record: what was decided, and which stages are done.
class DistillFolder {
 public:
  // Locks the folder, and refuses one that holds other files than a job's.
  DistillFolder(const DistillSettings& settings, Log& log);

  // Each value of --data is a part of its own if --data-weight needs them apart. Otherwise there is one part.
  int64_t parts() const { return parts_; }
  int64_t part_of(int64_t source) const { return parts_ > 1 ? source : 0; }
  std::filesystem::path prompts(int64_t part) const { return path_ / ("prompts" + suffix(part) + ".jsonl"); }
  std::filesystem::path answers(int64_t part) const { return path_ / ("answers" + suffix(part)); }
  std::filesystem::path kept(int64_t part) const { return answers(part) / "kept.jsonl"; }
  std::filesystem::path regenerated(int64_t part) const { return answers(part) / "regenerated.jsonl"; }
  std::filesystem::path test() const { return path_ / "test.jsonl"; }
  std::filesystem::path test_answers() const { return path_ / "test-answers.jsonl"; }
  std::filesystem::path validation() const { return path_ / "validation.jsonl"; }
  std::filesystem::path run() const { return path_ / "train"; }
  std::filesystem::path pilot() const { return path_ / "pilot"; }
  std::filesystem::path drafter() const { return path_ / "drafter"; }
  std::filesystem::path gguf() const { return path_ / "drafter.gguf"; }
  std::filesystem::path report() const { return path_ / "report.html"; }

  // Compares `identity` with the record's. If they differ, a job with no answers and no training yet starts afresh, and
  // any other is refused.
  void begin(const Json& identity);
  // Returns null for a key that has not been recorded.
  Json recorded(const std::string& key) const { return record_.value(key, Json()); }
  void record(const std::string& key, const Json& value);
  // Returns the job's time so far. An earlier process counts up to its last record.
  double seconds() const { return earlier_seconds_ + since_start_.seconds(); }

 private:
  std::string suffix(int64_t part) const { return parts_ > 1 ? "-" + std::to_string(part + 1) : ""; }
  bool holds_work() const;
  void clear_data() const;

  std::filesystem::path path_;
  int64_t parts_;
  FolderLock lock_;
  Json record_ = Json::object();
  double earlier_seconds_ = 0;
  Stopwatch since_start_;
};

}  // namespace draftsmith
