#include <format>

#include "dist/modules.h"
#include "doctor/findings.h"
#include "io/library.h"

namespace draftsmith::doctor {
namespace {

using enum Finding::Verdict;

constexpr std::string_view kRebuild =
    "build with `make build CUDA=1`, which installs it, or unpack a whole archive again";

std::string dotted(int64_t version) {
  return std::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Finding found(const std::string& subject, std::string_view version, const Library& module, const char* function) {
  return {subject, std::format("{}, at {}", version, module.file_of(function).string())};
}

Finding examine_cublas(bool needed) {
  const Library module = Library::open_module("cuda");
  if (!module)
    return {"cuBLASLt", module.fault(), needed ? kFault : kNote, std::format("to train on a GPU, {}", kRebuild)};
  return found("cuBLASLt", dotted(module.function<int64_t()>("cublasLtGetVersion")()), module, "cublasLtGetVersion");
}

Finding examine_nccl(bool needed) {
  const Library module = Library::open_module("nccl");
  if (!module)
    return {"NCCL", module.fault(), needed ? kFault : kNote, std::format("to train on several GPUs, {}", kRebuild)};
  int version = 0;
  module.function<int(int*)>("ncclGetVersion")(&version);
  return found("NCCL", dotted(version), module, "ncclGetVersion");
}

Finding examine_mpi() {
  const Library module = Library::open_module("mpi");
  if (!module)
    return {"MPI", module.fault(), kNote,
            "to train on several hosts, install Open MPI 4.1 or newer and put its lib folder in LD_LIBRARY_PATH"};
  std::string version;
  module.function<decltype(draftsmith_mpi_version)>("draftsmith_mpi_version")(version);
  return found("MPI", version, module, "MPI_Init_thread");
}

}  // namespace

Findings examine_libraries(int gpus) { return {examine_cublas(gpus > 0), examine_nccl(gpus > 1), examine_mpi()}; }

}  // namespace draftsmith::doctor
