#include "io/hub_download.h"
#include <sys/file.h>
#include <cerrno>
#include <format>
#include "io/descriptor.h"
#include "io/files.h"
#include "io/sha256.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

int64_t size_or(const fs::path& file, int64_t otherwise) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(file, error));
  return error ? otherwise : size;
}

}  // namespace

void SnapshotDownload::want(const RemoteFile& file) {
  if (!is_present(cache_.snapshot(commit_) / file.name)) wanted_.push_back(file);
}

bool SnapshotDownload::want(const std::string& name) {
  if (is_present(cache_.snapshot(commit_) / name)) return true;
  if (cache_.known_absent(commit_, name)) return false;
  const RemoteFile file = client_.describe(commit_, name);
  if (file.state == RemoteFile::State::kAbsent) cache_.mark_absent(commit_, name);
  if (file.state == RemoteFile::State::kPresent) wanted_.push_back(file);
  return file.state == RemoteFile::State::kPresent;
}

bool SnapshotDownload::has_blob(const RemoteFile& file) const {
  return size_or(cache_.blob(file.etag), -1) == file.size;
}

int64_t SnapshotDownload::bytes_held(const RemoteFile& file) const {
  const int64_t partial = size_or(partial_of(file), 0);
  if (has_blob(file)) return file.size;
  return partial <= file.size ? partial : 0;
}

void SnapshotDownload::fetch_wanted() {
  if (wanted_.empty()) return;
  cache_.make_download_folders();
  double total = 0;
  for (const RemoteFile& file : wanted_) total += static_cast<double>(file.size - bytes_held(file));
  const fs::path blobs = cache_.blob("").parent_path();
  if (const auto free = static_cast<double>(fs::space(blobs).available); total > free) {
    throw UserError(blobs.string(),
                    std::format("has {} free, but {} needs {} more", format_bytes(free), name_, format_bytes(total)),
                    "free some space, or point HF_HOME at a larger disk");
  }
  if (total > 0)
    log_.info(std::format("downloading {} of {} to {}", format_bytes(total), name_, blobs.parent_path().string()));

  const auto began = std::chrono::steady_clock::now();
  int64_t earlier_files = 0;
  for (const RemoteFile& file : wanted_) {
    const int64_t held = bytes_held(file);
    fetch(file, [&](int64_t position) {
      const auto done = static_cast<double>(earlier_files + position - held);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
      // The first packets say nothing about the rate.
      if (done <= 0 || (done < total / 100 && elapsed.count() < 1)) return;
      const double rate = done / elapsed.count();
      log_.progress(std::format("{}: {} of {} in all, {}/s", file.name, format_bytes(done), format_bytes(total),
                                format_bytes(rate)),
                    Log::Extent{done / total, (total - done) / rate});
    });
    earlier_files += file.size - held;
  }
  wanted_.clear();
}

// The ETag of a file in LFS is its SHA-256. A bad copy is deleted, so that the next attempt starts afresh.
void SnapshotDownload::check_sha256(const RemoteFile& file) const {
  if (!is_hex(file.etag, 64) || sha256_of_file(partial_of(file)) == file.etag) return;
  fs::remove(partial_of(file));
  throw UserError(name_, std::format("the download of {} does not match its SHA-256, and was deleted", file.name),
                  "run the same command again; if it keeps failing, check HF_ENDPOINT, any proxy, and the disk");
}

void SnapshotDownload::fetch(const RemoteFile& file, const std::function<void(int64_t)>& progress) {
  const Descriptor lock(cache_.lock(file.etag), O_RDWR | O_CREAT);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    log_.info(std::format("waiting for another process that is downloading {}", file.name));
    while (flock(lock.get(), LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  if (!has_blob(file)) {
    client_.download(file, partial_of(file), progress);
    check_sha256(file);
    fs::rename(partial_of(file), cache_.blob(file.etag));
  }
  cache_.link(commit_, file.name, file.etag);
}

}  // namespace draftsmith
