#include "io/environment.h"

#include <cstdlib>

namespace draftsmith {

std::string variable(std::initializer_list<const char*> names, const std::string& otherwise) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& otherwise) {
  const std::string path = variable(names, otherwise);
  return path.starts_with("~/") ? variable({"HOME"}, ".") + path.substr(1) : path;
}

std::filesystem::path user_cache_folder() { return path_variable({"XDG_CACHE_HOME"}, "~/.cache"); }

}  // namespace draftsmith
