#include "backend/nvidia_driver.h"

#include <array>
#include <filesystem>

#include "io/library.h"

namespace draftsmith {

NvidiaDriver NvidiaDriver::ask() {
  constexpr int kCapabilityMajor = 75;
  constexpr int kCapabilityMinor = 76;
  const Library library = Library::open("libcuda.so.1");
  if (!library) return {.fault = library.fault()};
  NvidiaDriver driver{.file = library.file_of("cuInit")};
  // The library is a link to libcuda.so.<release>.
  constexpr std::string_view kStem = "libcuda.so.";
  const std::string name = std::filesystem::path(driver.file).filename();
  if (name.starts_with(kStem) && name.size() > kStem.size() + 3) driver.release = name.substr(kStem.size());

  const auto call = [&]<typename... Arguments>(const char* function, Arguments... arguments) {
    const int status = library.function<int(Arguments...)>(function)(arguments...);
    const char* text = nullptr;
    if (status != 0) library.function<int(int, const char**)>("cuGetErrorString")(status, &text);
    if (status != 0) driver.fault = text != nullptr ? text : "error " + std::to_string(status);
    return status == 0;
  };
  int count = 0;
  if (!call("cuDriverGetVersion", &driver.cuda) || !call("cuInit", 0U) || !call("cuDeviceGetCount", &count))
    return driver;
  for (int index = 0; index < count; ++index) {
    int gpu = 0;
    int major = 0;
    int minor = 0;
    size_t bytes = 0;
    std::array<char, 256> gpu_name{};
    call("cuDeviceGet", &gpu, index);
    call("cuDeviceGetName", gpu_name.data(), static_cast<int>(gpu_name.size()), gpu);
    call("cuDeviceGetAttribute", &major, kCapabilityMajor, gpu);
    call("cuDeviceGetAttribute", &minor, kCapabilityMinor, gpu);
    call("cuDeviceTotalMem_v2", &bytes, gpu);
    driver.gpus.push_back({gpu_name.data(), 10 * major + minor, static_cast<int64_t>(bytes)});
  }
  return driver;
}

}  // namespace draftsmith
