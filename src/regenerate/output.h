#pragma once

#include <map>

#include "core/stopwatch.h"
#include "io/descriptor.h"
#include "regenerate/rewrite.h"

namespace draftsmith {

// The file of new rows, which is also the only record of how far the work has come: each row starts with a
// `regenerated` field that names its input row and the settings. Rows are added as they end, and sorted at the last.
class RegeneratedFile {
 public:
  struct Entry {
    int64_t offset = 0;
    int64_t bytes = 0;
    std::string input_digest;
    int64_t answers = 0;
    std::string ending;
  };

  // Drops a last line that was cut off. Refuses a file that is in use, or holds anything else, or other settings.
  RegeneratedFile(std::filesystem::path file, jinja::Value settings, Log& log);
  RegeneratedFile(const RegeneratedFile&) = delete;
  RegeneratedFile& operator=(const RegeneratedFile&) = delete;
  // Takes an empty file away.
  ~RegeneratedFile();

  const std::filesystem::path& path() const { return file_; }
  // By the number of their input row.
  const std::map<int64_t, Entry>& entries() const { return entries_; }

  void add(const Rewrite& rewrite);
  // Nothing may be added afterwards.
  void sort();

 private:
  void lock(Log& log);
  void read_entries(Log& log);
  // False if the line is not one of ours.
  bool take_entry(std::string_view line, int64_t bytes);

  std::filesystem::path file_;
  jinja::Value settings_;
  std::optional<Descriptor> out_;
  int64_t size_ = 0;
  std::map<int64_t, Entry> entries_;
  Stopwatch since_sync_;
};

}  // namespace draftsmith
