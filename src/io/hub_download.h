#pragma once

#include <vector>
#include "io/hub_cache.h"
#include "io/hub_client.h"

namespace draftsmith {

// Brings files of one commit into the hub's cache.
class SnapshotDownload {
 public:
  // `name` is the repository's, for messages.
  SnapshotDownload(std::string name, const HubCache& cache, HubClient& client, std::string commit, Log& log)
      : name_(std::move(name)), cache_(cache), client_(client), commit_(std::move(commit)), log_(log) {}

  // Both calls queue a file for download unless it is cached. The first returns whether the commit has it.
  bool want(const std::string& name);
  void want(const RemoteFile& file);
  void fetch_wanted();

 private:
  std::filesystem::path partial_of(const RemoteFile& file) const { return cache_.blob(file.etag + ".incomplete"); }
  bool has_blob(const RemoteFile& file) const;
  int64_t bytes_held(const RemoteFile& file) const;
  void check_sha256(const RemoteFile& file) const;
  void fetch(const RemoteFile& file, const std::function<void(int64_t)>& progress);

  std::string name_;
  const HubCache& cache_;
  HubClient& client_;
  std::string commit_;
  Log& log_;
  std::vector<RemoteFile> wanted_;
};

}  // namespace draftsmith
