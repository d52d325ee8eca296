#pragma once

#include <map>

#include "core/stopwatch.h"
#include "io/descriptor.h"
#include "io/hub.h"
#include "regenerate/rewrite.h"

namespace draftsmith {

// Writes the file of regenerated rows, which is also the only record of progress. Each row starts with a `regenerated`
// field that names its input row and the settings. Rows are appended as they finish, and sorted at the end.
class RegeneratedFile {
 public:
  struct Entry {
    int64_t offset = 0;
    int64_t bytes = 0;
    std::string input_digest;
    int64_t answers = 0;
    std::string ending;
  };

  // Drops a truncated last line. Refuses a file that is in use, holds other content or was made with other settings.
  RegeneratedFile(std::filesystem::path file, jinja::Value settings, Log& log);
  RegeneratedFile(const RegeneratedFile&) = delete;
  RegeneratedFile& operator=(const RegeneratedFile&) = delete;
  // Deletes the file if it is empty.
  ~RegeneratedFile();

  const std::filesystem::path& path() const { return file_; }
  // Returns the entries, keyed by the number of their input row.
  const std::map<int64_t, Entry>& entries() const { return entries_; }

  // Records in each new row something else that decides the answers, such as the tokenizer, by its content. Throws
  // UserError if an earlier row records another value. Rows of format 1 record none.
  void require_same(const std::string& name, const std::string& value);
  bool records(const std::string& name) const { return contents_.contains(name); }
  // Returns the hub commits that the earlier rows were made with. New rows record these, with any that are added.
  HubCommits& commits() { return commits_; }

  void add(const Rewrite& rewrite);
  // Sorts the file by input row. No row may be added afterwards.
  void sort();

 private:
  void lock(Log& log);
  void read_entries(Log& log);
  // Records a line of the file. Returns false if `regenerate` did not write that line.
  bool take_entry(std::string_view line, int64_t bytes);

  std::filesystem::path file_;
  jinja::Value settings_;
  std::map<std::string, std::string> contents_;
  HubCommits commits_;
  std::optional<Descriptor> out_;
  int64_t size_ = 0;
  std::map<int64_t, Entry> entries_;
  Stopwatch since_sync_;
};

}  // namespace draftsmith
