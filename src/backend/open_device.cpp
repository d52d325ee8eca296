#include "backend/open_device.h"

#include <dlfcn.h>

#include <charconv>
#include <filesystem>
#include <format>

#include "backend/cpu/cpu_device.h"
#include "backend/cuda/module.h"

namespace draftsmith {
namespace {

std::unique_ptr<Device> open_cuda(int index, const KernelSettings& kernels) {
  const std::filesystem::path module =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "libdraftsmith_cuda.so";
  if (!std::filesystem::exists(module)) {
    throw UserError("CUDA", std::format("this build has no CUDA back end ({} is missing)", module.string()),
                    "build with `make build CUDA=1`, or pass --device cpu");
  }
  void* library = dlopen(module.c_str(), RTLD_NOW);
  if (library == nullptr) {
    throw UserError("CUDA", std::format("the back end does not load: {}", dlerror()),
                    "build again with `make build CUDA=1`, which installs CUDA's libraries, or pass --device cpu");
  }
  const auto open = reinterpret_cast<decltype(&draftsmith_open_cuda)>(dlsym(library, "draftsmith_open_cuda"));
  DS_CHECK(open != nullptr);
  return std::unique_ptr<Device>(open(index, kernels));
}

int cuda_index(std::string_view name) {
  if (name == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    int index = 0;
    const auto [end, error] = std::from_chars(name.begin() + kPrefix.size(), name.end(), index);
    if (error == std::errc() && end == name.end() && index >= 0) return index;
  }
  throw UserError("--device", std::format("'{}' is not a device", name), "pass auto, cpu, cuda or cuda:N");
}

}  // namespace

std::unique_ptr<Device> open_device(std::string_view name, Log& log, const KernelSettings& kernels) {
  std::unique_ptr<Device> device;
  std::string reason;
  if (name == "auto") {
    try {
      device = open_cuda(0, kernels);
      reason = ", the first GPU";
    } catch (const UserError& error) {
      reason = std::format(", since no GPU can be used ({})", error.fault());
    }
  } else if (name != "cpu") {
    device = open_cuda(cuda_index(name), kernels);
  }
  if (!device) device = std::make_unique<cpu::CpuDevice>();
  log.info(std::format("device: {}{}", device->description(), reason));
  return device;
}

}  // namespace draftsmith
