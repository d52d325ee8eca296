#include "io/library.h"

#include <dlfcn.h>

#include <format>

#include "core/error.h"
#include "io/files.h"

namespace draftsmith {

std::filesystem::path program_file() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::filesystem::path library_folder() { return program_file().parent_path().parent_path() / "lib" / "draftsmith"; }

Library Library::open(const std::string& name_or_path) {
  Library library;
  library.handle_ = dlopen(name_or_path.c_str(), RTLD_NOW);
  if (!library) library.fault_ = dlerror();
  return library;
}

Library Library::open_module(std::string_view name) {
  const std::filesystem::path file = library_folder() / std::format("libdraftsmith_{}.so", name);
  if (is_present(file)) return open(file);
  Library library;
  library.fault_ = std::format("this build has no {}", file.string());
  return library;
}

void* Library::find(const char* name) const {
  DS_CHECK(handle_ != nullptr);
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw UserError(name, dlerror(), "install Draftsmith and the NVIDIA driver again, whole");
  return address;
}

std::filesystem::path Library::file_of(const char* function_name) const {
  Dl_info place{};
  dladdr(find(function_name), &place);
  return std::filesystem::weakly_canonical(place.dli_fname);
}

}  // namespace draftsmith
