#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace draftsmith {

std::filesystem::path program_file();
// Where the program's modules are, and in an installed copy the libraries that came with it.
std::filesystem::path library_folder();

// A shared library, loaded when it is needed so that the program starts without it. It is never unloaded.
class Library {
 public:
  // Both leave a fault() where they fail. A module is one of the program's own: cuda, nccl or mpi.
  static Library open(const std::string& name_or_path);
  static Library open_module(std::string_view name);

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& fault() const { return fault_; }

  // Also finds the functions of the libraries that this one needs.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(find(name));
  }
  std::filesystem::path file_of(const char* function_name) const;

 private:
  void* find(const char* name) const;

  void* handle_ = nullptr;
  std::string fault_;
};

}  // namespace draftsmith
