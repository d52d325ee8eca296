#include "io/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <format>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <random>
#include <system_error>

#include "core/error.h"

namespace draftsmith {
namespace {

int deepest_nesting(std::string_view json) {
  int depth = 0;
  int deepest = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '[' || c == '{') deepest = std::max(deepest, ++depth);
    if (c == ']' || c == '}') --depth;
  }
  return deepest;
}

}  // namespace

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

Json parse_json(std::string_view text, std::string_view where) {
  constexpr int kMaxNesting = 200;
  constexpr std::string_view kRemedy = "repair it or download it again";
  if (deepest_nesting(text) > kMaxNesting) {
    throw UserError(where, std::format("is nested more than {} levels deep", kMaxNesting), kRemedy);
  }
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw UserError(where, std::format("is not valid JSON: {:.400}", error.what()), kRemedy);
  }
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string read_text_file(const std::filesystem::path& file) {
  std::ifstream in(file, std::ios::binary);
  if (!in || std::filesystem::is_directory(file)) {
    throw UserError(file.string(), std::format("cannot read: {}", std::generic_category().message(in ? EISDIR : errno)),
                    "check the path and its permissions");
  }
  std::string text(std::istreambuf_iterator<char>(in), {});
  if (text.starts_with("version https://git-lfs")) {
    throw UserError(file.string(), "is a Git LFS pointer, not the file itself", "run `git lfs pull` in its repository");
  }
  return text;
}

Json read_json_file(const std::filesystem::path& file) { return parse_json(read_text_file(file), file.string()); }

// The name is random because threads, and processes in different containers, share a process id.
AtomicFile::AtomicFile(std::filesystem::path file)
    : file_(std::move(file)),
      partial_(std::format("{}.{:08x}.partial", file_.string(), std::random_device()())),
      out_(partial_, O_WRONLY | O_CREAT | O_TRUNC) {}

AtomicFile::~AtomicFile() { unlink(partial_.c_str()); }

void AtomicFile::write(std::span<const std::byte> bytes) {
  out_.write_at(size_, bytes);
  size_ += std::ssize(bytes);
}

void AtomicFile::commit() {
  out_.sync();
  if (rename(partial_.c_str(), file_.c_str()) != 0) {
    throw UserError(file_.string(), std::format("cannot replace it: {}", std::generic_category().message(errno)),
                    "move away what has this name, or choose another");
  }
  sync_folder(std::filesystem::absolute(file_).parent_path());
}

// Some network file systems refuse the call, and need none.
void sync_folder(const std::filesystem::path& folder) { fsync(Descriptor(folder, O_RDONLY | O_DIRECTORY).get()); }

void remove_partial_files(const std::filesystem::path& folder) {
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    if (fnmatch("*.????????.partial", entry.path().filename().c_str(), 0) == 0) std::filesystem::remove(entry);
  }
}

void write_text_file(const std::filesystem::path& file, std::string_view text) {
  AtomicFile out(file);
  out.write(std::as_bytes(std::span(text)));
  out.commit();
}

}  // namespace draftsmith
