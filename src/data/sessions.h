#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/summary.h"
#include "io/scratch_file.h"

namespace draftsmith {

// Links the logged requests of each session, whatever their order. A request *continues* another if its messages start
// with the other's messages and reply. If its tokens also start with the other's, the two become one sample in which
// both replies are supervised, so the target reads the shared text once. Otherwise the template has changed the
// context, as by dropping reasoning, and they stay two samples of one conversation.
class Sessions {
 public:
  // Every row must be added, in the order in which its samples enter the token cache.
  void add(const RowResult& row);

  // Rewrites the token cache that holds those samples, and its summary, if any request is continued.
  void merge(const std::filesystem::path& cache, DataSummary& summary);

 private:
  static constexpr int32_t kNone = -1;

  struct Request {
    uint64_t key;  // the last of its answer_keys
    uint64_t token_hash;
    int32_t length;
    int32_t reply_start;
    int32_t parent = kNone;  // the request that is merged into this one
    bool is_continued = false;
    bool is_merged = false;
  };
  // A record in the scratch file is this, and then the sample's keys.
  struct Record {
    int32_t request;  // its index, or kNone for any other sample
    int32_t keys;
  };
  using Visitor = std::function<void(const SampleView& sample, int32_t request, std::span<const uint64_t> keys)>;

  void flush_records();
  void for_each_sample(const std::filesystem::path& cache, const Visitor& visit) const;
  std::span<const int32_t> requests_with(uint64_t key) const;
  std::optional<int32_t> find_parent(const SampleView& sample, std::span<const uint64_t> earlier_keys) const;
  bool link(const std::filesystem::path& cache);

  std::vector<Request> requests_;
  std::vector<int32_t> by_key_;  // indices into requests_, sorted by key, length and token hash
  int64_t samples_ = 0;
  std::vector<std::byte> unwritten_;
  std::optional<ScratchFile> records_;
};

}  // namespace draftsmith
