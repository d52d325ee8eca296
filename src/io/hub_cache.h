#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include "io/hub.h"

namespace draftsmith {

// One repository's part of the cache that huggingface_hub keeps, where a dataset has "datasets" for "models":
//   models--OWNER--NAME/blobs/ETAG               the content
//                       snapshots/COMMIT/FILE    a link to it
//                       .no_exist/COMMIT/FILE    the commit has no such file
//                       refs/REVISION            the commit last seen
//   .locks/models--OWNER--NAME/ETAG.lock         held while a blob downloads
class HubCache {
 public:
  HubCache(const std::filesystem::path& cache, const HubRepository& repository);

  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  std::optional<std::string> commit_of(const std::string& revision) const;
  bool known_absent(const std::string& commit, const std::string& name) const;

  // Returns the names of a commit's files, if set_listing() has recorded them. huggingface_hub keeps no such list.
  std::optional<std::vector<std::string>> listing(const std::string& commit) const;

  // These throw std::filesystem::filesystem_error or a UserError if the cache cannot be written.
  void make_download_folders() const;
  void set_listing(const std::string& commit, const std::vector<std::string>& names) const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;
  void set_commit(const std::string& revision, const std::string& commit) const;
  // The mark only saves a later request, so a read-only cache is not an error.
  void mark_absent(const std::string& commit, const std::string& name) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace draftsmith
