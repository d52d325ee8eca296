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

// False too for a broken link, or a path that cannot be looked at.
bool is_present(const std::filesystem::path& path);

// Throws a UserError that names `where`. Refuses more than 200 levels, and objects of more than 50,000 keys.
Json parse_json(std::string_view text, std::string_view where);

// Bytes that are not UTF-8, as a path may hold, become U+FFFD.
std::string json_text(const Json& json, int indent = -1);

// All of these throw a UserError that names the file: missing, unreadable, a Git LFS pointer, not JSON, disk full.
std::string read_text_file(const std::filesystem::path& file);
Json read_json_file(const std::filesystem::path& file);

// Appears under its name only once commit() has returned; otherwise the previous file stays.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path file);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  // Has the disk begin on what was written, so that a large file does not leave it all to commit().
  void start_flushing();
  void commit();

 private:
  std::filesystem::path file_;
  std::filesystem::path partial_;
  Descriptor out_;
  int64_t size_ = 0;
};

// Makes the names in a folder outlast a power cut.
void sync_folder(const std::filesystem::path& folder);
// Deletes what AtomicFile leaves behind when its process is killed: of all files, or of those whose names are `wanted`.
void remove_partial_files(const std::filesystem::path& folder,
                          const std::function<bool(const std::string&)>& wanted = {});

void write_text_file(const std::filesystem::path& file, std::string_view text);

}  // namespace draftsmith
