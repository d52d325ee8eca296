#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace draftsmith {

std::filesystem::path program_file();
// Returns the folder of the program's modules. In an installed copy it also holds the bundled libraries.
std::filesystem::path library_folder();

// A shared library, loaded when it is needed so that the program starts without it. It is never unloaded.
class Library {
 public:
  // If either of these fails, fault() says why. A module is one of the program's own libraries, such as cuda or nccl.
  static Library open(const std::string& name_or_path);
  static Library open_module(std::string_view name);

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& fault() const { return fault_; }
  // Both say what to do about a module that does not load, because this build lacks it or because a library is missing.
  std::string cuda_remedy() const;
  std::string mpi_remedy() const;

  // Looks up a function in this library or in the libraries that it depends on.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(find(name));
  }
  std::filesystem::path file_of(const char* function_name) const;

 private:
  void* find(const char* name) const;

  void* handle_ = nullptr;
  std::string fault_;
  bool is_built_ = true;
};

}  // namespace draftsmith
