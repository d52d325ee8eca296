#include "backend/open_device.h"

#include <charconv>
#include <format>

#include "backend/cpu/cpu_device.h"
#include "backend/cuda/module.h"
#include "io/library.h"

namespace draftsmith {
namespace {

std::unique_ptr<Device> open_cuda(int index, const KernelSettings& kernels) {
  const Library module = Library::open_module("cuda");
  if (!module) {
    throw UserError("CUDA", std::format("the back end does not load: {}", module.fault()),
                    module.cuda_remedy() + "; or pass --device cpu");
  }
  return std::unique_ptr<Device>(
      module.function<decltype(draftsmith_open_cuda)>("draftsmith_open_cuda")(index, kernels));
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

std::unique_ptr<Device> open_device(std::string_view name, Log& log, const KernelSettings& kernels, int ranks_on_host) {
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
  if (!device) device = std::make_unique<cpu::CpuDevice>(ranks_on_host);
  log.info(std::format("device: {}{}", device->description(), reason));
  return device;
}

}  // namespace draftsmith
