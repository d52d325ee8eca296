#pragma once

#include <filesystem>

namespace draftsmith {

// How a GPU chooses its kernels.
struct KernelSettings {
  bool portable = false;               // use nothing that only Hopper has
  bool tune = false;                   // time the candidates for a shape, instead of taking the library's first
  std::filesystem::path tuning_cache;  // a folder; empty keeps the choices in memory alone
};

}  // namespace draftsmith
