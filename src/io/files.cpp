#include "io/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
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

constexpr std::string_view kRepair = "repair it or download it again";

// Both limits are needed: the JSON library recurses into every level, and compares each key with all earlier ones.
void refuse_huge_structure(std::string_view json, std::string_view where) {
  constexpr size_t kMaxNesting = 200;
  constexpr int kMaxKeys = 50'000;
  std::vector<int> keys;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '[' || c == '{') keys.push_back(0);
    if (keys.size() > kMaxNesting)
      throw UserError(where, std::format("is nested more than {} levels deep", kMaxNesting), kRepair);
    if (keys.empty()) continue;
    if (c == ':' && ++keys.back() > kMaxKeys)
      throw UserError(where, std::format("has an object of more than {} keys", kMaxKeys), kRepair);
    if (c == ']' || c == '}') keys.pop_back();
  }
}

}  // namespace

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

Json parse_json(std::string_view text, std::string_view where) {
  refuse_huge_structure(text, where);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw UserError(where, std::format("is not valid JSON: {:.400}", error.what()), kRepair);
  }
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string as_valid_utf8(std::string_view text) { return Json::parse(json_text(text)); }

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

std::string start_of_file(const std::filesystem::path& file) {
  std::error_code missing;
  if (!std::filesystem::is_regular_file(file, missing)) return "";
  std::string start(4096, '\0');
  start.resize(std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  return start;
}

bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second) {
  std::error_code either_is_missing;
  return std::filesystem::equivalent(first, second, either_is_missing);
}

Json read_json_file(const std::filesystem::path& file) { return parse_json(read_text_file(file), file.string()); }

// The name is random because threads, and processes in different containers, share a process id.
AtomicFile::AtomicFile(std::filesystem::path file)
    : file_(std::move(file)),
      partial_(std::format("{}.{:08x}.partial", file_.string(), std::random_device()())),
      out_(partial_, O_WRONLY | O_CREAT | O_TRUNC) {
  // A file that is replaced keeps its permissions.
  if (struct stat old{}; stat(file_.c_str(), &old) == 0) fchmod(out_.get(), old.st_mode & ACCESSPERMS);
}

AtomicFile::~AtomicFile() { unlink(partial_.c_str()); }

void AtomicFile::write(std::span<const std::byte> bytes) {
  out_.write_at(size_, bytes);
  size_ += std::ssize(bytes);
}

void AtomicFile::start_flushing() { sync_file_range(out_.get(), 0, 0, SYNC_FILE_RANGE_WRITE); }

void AtomicFile::commit() {
  out_.sync();
  if (rename(partial_.c_str(), file_.c_str()) != 0) {
    throw UserError(file_.string(), std::format("cannot replace it: {}", std::generic_category().message(errno)),
                    "move away what has this name, or choose another");
  }
  sync_folder(std::filesystem::absolute(file_).parent_path());
}

// Errors are ignored, because some network file systems refuse this fsync and do not need it.
void sync_folder(const std::filesystem::path& folder) { fsync(Descriptor(folder, O_RDONLY | O_DIRECTORY).get()); }

void remove_partial_files(const std::filesystem::path& folder, const std::function<bool(const std::string&)>& wanted) {
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    const bool is_partial = fnmatch("*.????????.partial", entry.path().filename().c_str(), 0) == 0;
    if (is_partial && (!wanted || wanted(entry.path().stem().stem()))) std::filesystem::remove(entry);
  }
}

void write_text_file(const std::filesystem::path& file, std::string_view text) {
  AtomicFile out(file);
  out.write(std::as_bytes(std::span(text)));
  out.commit();
}

}  // namespace draftsmith
