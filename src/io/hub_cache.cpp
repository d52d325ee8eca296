#include "io/hub_cache.h"

#include <fstream>

#include "io/files.h"
#include "io/sha256.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

constexpr const char* kListings = ".listings";

std::string folder_name(const HubRepository& repository) {
  std::string name = repository.id;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return repository.kind() + "s--" + name;
}

}  // namespace

HubCache::HubCache(const fs::path& cache, const HubRepository& repository)
    : folder_(cache / folder_name(repository)), locks_(cache / ".locks" / folder_name(repository)) {}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_hex(revision, 40)) return revision;
  std::string commit;
  if (std::ifstream(folder_ / "refs" / revision) >> commit) return commit;
  return std::nullopt;
}

bool HubCache::known_absent(const std::string& commit, const std::string& name) const {
  return is_present(folder_ / ".no_exist" / commit / name);
}

std::optional<std::vector<std::string>> HubCache::listing(const std::string& commit) const {
  std::ifstream in(folder_ / kListings / commit);
  if (!in) return std::nullopt;
  std::vector<std::string> names;
  for (std::string name; std::getline(in, name);) names.push_back(name);
  return names;
}

void HubCache::set_listing(const std::string& commit, const std::vector<std::string>& names) const {
  fs::create_directories(folder_ / kListings);
  write_text_file(folder_ / kListings / commit, join(names, "\n"));
}

void HubCache::make_download_folders() const {
  fs::create_directories(folder_ / "blobs");
  fs::create_directories(locks_);
}

void HubCache::link(const std::string& commit, const std::string& name, const std::string& etag) const {
  const fs::path pointer = (snapshot(commit) / name).lexically_normal();
  if (is_present(pointer)) return;
  fs::create_directories(pointer.parent_path());
  fs::remove(pointer);  // it may be a link to a blob that was deleted
  fs::create_symlink(blob(etag).lexically_normal().lexically_relative(pointer.parent_path()), pointer);
}

void HubCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const fs::path ref = folder_ / "refs" / revision;
  fs::create_directories(ref.parent_path());
  write_text_file(ref, commit);
}

void HubCache::mark_absent(const std::string& commit, const std::string& name) const {
  const fs::path marker = folder_ / ".no_exist" / commit / name;
  std::error_code ignored;
  fs::create_directories(marker.parent_path(), ignored);
  const std::ofstream empty(marker);
}

}  // namespace draftsmith
