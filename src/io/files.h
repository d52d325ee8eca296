#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "core/json.h"
#include "io/descriptor.h"

namespace draftsmith {

// Returns whether the path exists. A broken link, or a path that cannot be examined, gives false.
bool is_present(const std::filesystem::path& path);

// Throws a UserError that names `where`. Refuses more than 200 levels, and objects of more than 50,000 keys.
Json parse_json(std::string_view text, std::string_view where);

// Serialises JSON. Bytes that are not UTF-8, which a path may hold, become U+FFFD.
std::string json_text(const Json& json, int indent = -1);
// Replaces each byte that is not UTF-8 with U+FFFD.
std::string as_valid_utf8(std::string_view text);

// All of these throw a UserError that names the file if it is missing, unreadable, a Git LFS pointer or not JSON, or if
// the disk is full.
std::string read_text_file(const std::filesystem::path& file);
Json read_json_file(const std::filesystem::path& file);
// Returns up to 4 KiB from the start of a regular file, which is enough to tell who wrote it. Anything else gives "".
std::string start_of_file(const std::filesystem::path& file);
// Returns whether both paths exist and lead to the same file.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

// Writes a file that appears under its name only once commit() has returned. Until then the previous file stays.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path file);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  // Starts writing the data so far back to the disk, so that a large file does not leave all of that to commit().
  void start_flushing();
  void commit();

 private:
  std::filesystem::path file_;
  std::filesystem::path partial_;
  Descriptor out_;
  int64_t size_ = 0;
};

// Syncs a folder, so that the names in it survive a power cut.
void sync_folder(const std::filesystem::path& folder);
// Deletes the partial files that AtomicFile leaves behind when its process is killed. If `wanted` is given, only those
// whose final names it accepts are deleted.
void remove_partial_files(const std::filesystem::path& folder,
                          const std::function<bool(const std::string&)>& wanted = {});

void write_text_file(const std::filesystem::path& file, std::string_view text);

}  // namespace draftsmith
