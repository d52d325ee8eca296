#include <format>

#include "dist/modules.h"
#include "doctor/findings.h"
#include "io/library.h"

namespace draftsmith::doctor {
namespace {

using enum Finding::Verdict;

std::string dotted(int64_t version) {
  return std::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Finding found(const std::string& subject, std::string_view version, const Library& module, const char* function) {
  return {subject, std::format("{}, at {}", version, module.file_of(function).string())};
}

Finding examine_cublas(const std::vector<NvidiaDriver::Gpu>& gpus) {
  const bool needed = !gpus.empty();
  const Library module = Library::open_module("cuda");
  if (!module)
    return {"cuBLASLt", module.fault(), needed ? kFault : kNote,
            std::format("to train on a GPU, {}", module.cuda_remedy())};
  const int64_t version = module.function<int64_t()>("cublasLtGetVersion")();
  const Finding good = found("cuBLASLt", dotted(version), module, "cublasLtGetVersion");
  std::optional<Finding> bad = known_cublas_fault(version, gpus);
  if (bad) bad->text = std::format("{}; {}", good.text, bad->text);
  return bad.value_or(good);
}

Finding examine_nccl(bool needed) {
  const Library module = Library::open_module("nccl");
  if (!module)
    return {"NCCL", module.fault(), needed ? kFault : kNote,
            std::format("to train on several GPUs, {}", module.cuda_remedy())};
  int version = 0;
  module.function<int(int*)>("ncclGetVersion")(&version);
  return found("NCCL", dotted(version), module, "ncclGetVersion");
}

Finding examine_mpi() {
  const Library module = Library::open_module("mpi");
  if (!module) return {"MPI", module.fault(), kNote, "to train on several hosts, " + module.mpi_remedy()};
  std::string version;
  module.function<decltype(draftsmith_mpi_version)>("draftsmith_mpi_version")(version);
  return found("MPI", version, module, "MPI_Init_thread");
}

}  // namespace

// The faults and their numbers are from NVIDIA's release notes. The split-K fault is not here, since the matmul avoids
// it.
std::optional<Finding> known_cublas_fault(int64_t version, const std::vector<NvidiaDriver::Gpu>& gpus) {
  for (const NvidiaDriver::Gpu& gpu : gpus) {
    std::string_view fault;
    if (gpu.capability / 10 == 10 && (version < 130101 || version == 130200 || version == 130201))
      fault = "can give wrong results beside another kernel (NVIDIA's bug 5807900)";
    if (gpu.capability / 10 == 12 && version < 130300)
      fault = "is slower, and can make illegal memory accesses (NVIDIA's bug 5846563)";
    if (fault.empty()) continue;
    return Finding{"cuBLASLt", std::format("on sm_{} this version {}", gpu.capability, fault), kNote,
                   "use cuBLAS 13.3 or newer: `make build` or `pip install -U nvidia-cublas` installs it, and "
                   "LD_PRELOAD can name another libcublasLt.so.13"};
  }
  return std::nullopt;
}

Findings examine_libraries(const std::vector<NvidiaDriver::Gpu>& gpus) {
  return {examine_cublas(gpus), examine_nccl(gpus.size() > 1), examine_mpi()};
}

}  // namespace draftsmith::doctor
