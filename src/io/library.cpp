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
  library.is_built_ = false;
  return library;
}

std::string Library::cuda_remedy() const {
  if (!is_built_) return "build with CUDA=1, as in `make build CUDA=1` or `make wheel CUDA=1`";
  return "install NVIDIA's libraries: with the wheel `pip install 'draftsmith[cuda]'`, and in a checkout `make build "
         "CUDA=1`";
}

std::string Library::mpi_remedy() const {
  if (!is_built_) return "use a build with MPI, which `make build` makes";
  return "install Open MPI 4.1 or newer, and put its lib folder in LD_LIBRARY_PATH";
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
