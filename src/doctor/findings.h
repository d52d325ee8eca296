#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "backend/nvidia_driver.h"
#include "io/hub.h"
#include "ops/device.h"

namespace draftsmith::doctor {

struct Finding {
  // kNote marks something that is missing, but that this machine can train without.
  enum class Verdict : uint8_t { kGood, kNote, kFault };

  std::string subject;
  std::string text;
  Verdict verdict = Verdict::kGood;
  std::string remedy;
};
using Findings = std::vector<Finding>;

// `architectures` are the compute capabilities that this build has kernels for.
Findings examine_gpus(const NvidiaDriver& driver, const std::vector<int>& architectures);
std::vector<int> built_architectures();
Findings examine_libraries(const std::vector<NvidiaDriver::Gpu>& gpus);
// Warns if this version of cuBLASLt, as cublasLtGetVersion() gives it, is known to be bad for one of the GPUs.
std::optional<Finding> known_cublas_fault(int64_t version, const std::vector<NvidiaDriver::Gpu>& gpus);
Findings examine_host(const HubSettings& hub, const std::filesystem::path& cache, const std::filesystem::path& out);
// Says which of the kernels that not every command runs are wanted.
struct KernelUse {
  bool training = true;
  bool fp8 = true;
  bool rare_kernels = true;  // those that only Gemma 4, gpt-oss and Ministral 3 use
};

// Compares each family of kernels in BF16 with the CPU's FP32 reference.
Findings examine_kernels(Device& device, KernelUse use = {});

}  // namespace draftsmith::doctor
