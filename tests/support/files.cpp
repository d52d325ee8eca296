#include "support/files.h"

#include <cstdlib>
#include <fstream>

namespace draftsmith::testing {

std::filesystem::path fixture(std::string_view name) {
  const char* moved = std::getenv("DRAFTSMITH_FIXTURES");
  return std::filesystem::path(moved != nullptr ? moved : DRAFTSMITH_FIXTURES) / name;
}

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "draftsmith-test-XXXXXX";
  DS_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::write(std::string_view name, std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace draftsmith::testing
