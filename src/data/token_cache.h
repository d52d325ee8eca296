#pragma once

#include <functional>

#include "data/summary.h"
#include "io/digest.h"
#include "io/files.h"
#include "io/mapped_file.h"

// The samples of a data set in one file. docs/data.md has its format.
namespace draftsmith {

class TokenCache {
 public:
  // Reads through the file once. A file that is damaged, or holds an id outside the vocabulary, is a UserError.
  TokenCache(const std::filesystem::path& file, int64_t vocabulary_size);

  const std::vector<SampleView>& samples() const { return samples_; }
  const DataSummary& summary() const { return summary_; }
  // Returns a hash of the samples alone, whatever files and lines they came from.
  const std::string& fingerprint() const { return fingerprint_; }
  std::span<const std::byte> bytes() const { return file_.bytes(); }

 private:
  MappedFile file_;
  std::vector<SampleView> samples_;
  DataSummary summary_;
  std::string fingerprint_;
};

// Calls `visit` for the first `count` samples of a file that this process wrote, without keeping an index of them.
void for_each_cached_sample(const std::filesystem::path& file, int64_t count,
                            const std::function<void(const SampleView&)>& visit);

// Streams samples to the file, and keeps only a buffer in memory however many there are.
class TokenCacheWriter {
 public:
  explicit TokenCacheWriter(std::filesystem::path file);

  void add(const RowResult& row);
  void add(const Sample& sample, int64_t file, int64_t line);
  // The file appears under its name only when this is called.
  void commit(const DataSummary& summary);

 private:
  template <typename T>
  void put(std::span<const T> values);
  void flush();

  AtomicFile out_;
  Digest checksum_;
  std::string buffer_;
};

}  // namespace draftsmith
