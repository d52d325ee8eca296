#include "backend/cuda/cuda_device.h"

#include <algorithm>
#include <cstring>
#include <format>

#include "backend/cuda/module.h"
#include "backend/nvidia_driver.h"
#include "core/log.h"

namespace draftsmith::cuda {
namespace {

// The most shared memory that a thread block may have on sm_86, sm_89 and sm_120.
constexpr int kPortableSharedBytes = 99 * 1024;

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cudaStream_t stream) {
    check(cudaEventCreate(&event_));
    check(cudaEventRecord(event_, stream));
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override { cudaEventDestroy(event_); }

  void hold_up(cudaStream_t stream) const { check(cudaStreamWaitEvent(stream, event_)); }
  void wait() const override { check(cudaEventSynchronize(event_)); }
  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    wait();
    check(cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).event_, event_));
    return milliseconds / 1e3;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

void select_gpu(int index) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0)
    throw UserError("CUDA", "there is no NVIDIA driver", "install driver 580 or newer, or pass --device cpu");
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && index >= count) {
    throw UserError("CUDA", std::format("there is no GPU {}: {} can be seen", index, count),
                    "count from 0, and check CUDA_VISIBLE_DEVICES");
  }
  if (status == cudaSuccess) status = cudaSetDevice(index);
  if (status != cudaSuccess) {
    throw UserError("CUDA",
                    std::format("{} (the driver supports CUDA {}.{})", cudaGetErrorString(status), driver / 1000,
                                driver % 1000 / 10),
                    "check that nvidia-smi shows a free GPU and driver 580 or newer, or pass --device cpu");
  }
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(
      std::format("CUDA: {} (kernels run asynchronously, so set CUDA_LAUNCH_BLOCKING=1 to be sure of the operation)",
                  cudaGetErrorString(status)));
}

CudaDevice::CudaDevice(int index, KernelSettings kernels) : index_(index), kernels_(std::move(kernels)) {
  select_gpu(index);
  check(cudaGetDeviceProperties(&properties_, index));
  if (!has_kernels_for_this_gpu()) {
    throw UserError("CUDA",
                    std::format("{} has compute capability {}, and this build has kernels for {}", properties_.name,
                                capability(), DRAFTSMITH_ARCHITECTURES),
                    capability() < 80 ? "use an Ampere GPU or newer, or pass --device cpu"
                                      : std::format("build with `make build CUDA=1 CUDA_ARCHS={}`",
                                                    architecture_to_build(capability())));
  }
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  check(cudaStreamCreateWithFlags(&copy_stream_, cudaStreamNonBlocking));
  uploads_.emplace(*this);
  autotuner_.emplace(Autotuner::Settings{
      kernels_.tuning_cache, std::format("{}, {} multiprocessors, cuBLASLt {}, Draftsmith {}", properties_.name,
                                         multiprocessors(), matmul_library_version(), DRAFTSMITH_VERSION)});
  for (const auto register_family : {register_attention,
                                     register_attention_backward,
                                     register_block_conv,
                                     register_causal_conv,
                                     register_confidence,
                                     register_delta_rule,
                                     register_delta_rule_step,
                                     register_distillation,
                                     register_experts,
                                     register_loss,
                                     register_norm,
                                     register_optimizer,
                                     register_paged_attention,
                                     register_quantise,
                                     register_rope,
                                     register_routing,
                                     register_rows,
                                     register_sample,
                                     register_selector,
                                     register_swiglu}) {
    register_family(*this);
  }
  register_matmul(*this);
#ifdef DRAFTSMITH_SM90
  if (uses_hopper_features()) {
    sm90::register_attention(*this);
    sm90::register_attention_backward(*this);
    sm90::register_delta_rule(*this);
    sm90::register_experts(*this);
    sm90::register_glu_matmul(*this);
    sm90::register_symmetric_matmul(*this);
  }
#endif
}

CudaDevice::~CudaDevice() {
  release_arena();
  uploads_.reset();
  cudaStreamDestroy(copy_stream_);
  cudaStreamDestroy(stream_);
}

std::string CudaDevice::description() const {
  return std::format("cuda:{} ({}, {}, {} kernels)", index_, properties_.name,
                     format_bytes(static_cast<double>(properties_.totalGlobalMem)),
                     uses_hopper_features() ? "Hopper" : "portable");
}

// A dry run stands for smaller passes too, which may not be fused and then need more memory.
bool CudaDevice::fuses_glu([[maybe_unused]] int64_t rows, [[maybe_unused]] int64_t cols) const {
#ifdef DRAFTSMITH_SM90
  return uses_hopper_features() && !in_dry_run() && sm90::glu_matmul_pays(*this, rows, cols);
#else
  return false;
#endif
}

cudaStream_t CudaDevice::stream() const {
  check(cudaSetDevice(index_));
  return stream_;
}

int64_t CudaDevice::bytes_in_use() const {
  size_t free = 0;
  size_t total = 0;
  check(cudaSetDevice(index_));
  check(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(total - free);
}

int64_t CudaDevice::bytes_free() const { return static_cast<int64_t>(properties_.totalGlobalMem) - bytes_in_use(); }

Memory CudaDevice::allocate_block(int64_t bytes) {
  void* memory = nullptr;
  check(cudaSetDevice(index_));
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    throw UserError(description(),
                    std::format("cannot allocate {} with {} in use", format_bytes(static_cast<double>(bytes)),
                                format_bytes(static_cast<double>(bytes_in_use()))),
                    "free the GPU of other programs, or use a larger one");
  }
  check(status);
  return {static_cast<std::byte*>(memory), cudaFree};
}

void CudaDevice::check_pinning(cudaError_t status, int64_t bytes) const {
  if (status == cudaErrorMemoryAllocation) {
    throw UserError(description(),
                    std::format("cannot pin {} of the host's memory", format_bytes(static_cast<double>(bytes))),
                    "free some of the host's memory, or use a host with more");
  }
  check(status);
}

Memory CudaDevice::allocate_pinned(int64_t bytes) {
  void* memory = nullptr;
  check(cudaSetDevice(index_));
  check_pinning(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault), bytes);
  return {static_cast<std::byte*>(memory), cudaFreeHost};
}

Memory CudaDevice::pin(const Memory& memory, int64_t bytes) {
  check(cudaSetDevice(index_));
  check_pinning(cudaHostRegister(memory.get(), bytes, cudaHostRegisterDefault), bytes);
  return {memory.get(), [memory](std::byte* pinned) {
            cudaDeviceSynchronize();
            cudaHostUnregister(pinned);
          }};
}

std::unique_ptr<Event> CudaDevice::record() { return std::make_unique<CudaEvent>(stream()); }

void CudaDevice::copy(void* to, const void* from, int64_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
  check(cudaStreamSynchronize(stream_));
}

void CudaDevice::copy_beside(void* to, const void* from, int64_t bytes) {
  CudaEvent(stream()).hold_up(copy_stream_);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, copy_stream_));
}

void CudaDevice::await_copies() {
  cudaStream_t operations = stream();
  CudaEvent(copy_stream_).hold_up(operations);
}

void CudaDevice::queue_copy(std::byte* to, std::span<const std::byte> from) {
  for (int64_t first = 0; first < std::ssize(from); first += UploadQueue::kHalfBytes) {
    const int64_t bytes = std::min(UploadQueue::kHalfBytes, std::ssize(from) - first);
    std::byte* pinned = uploads_->alloc(bytes);
    std::memcpy(pinned, from.data() + first, bytes);
    check(cudaMemcpyAsync(to + first, pinned, bytes, cudaMemcpyHostToDevice, stream()));
  }
}

void CudaDevice::launch_kernel(const void* kernel, const Launch& shape, void** arguments, bool is_early) {
  DS_CHECK(uses_hopper_features() || shape.shared_bytes <= kPortableSharedBytes);
  if (in_dry_run()) return;
  cudaStream_t queue = stream();
  if (shape.shared_bytes > 40 * 1024 && kernels_with_large_shared_memory_.insert(kernel).second) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel));
    const auto limit = static_cast<int>(properties_.sharedMemPerBlockOptin - attributes.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
  }
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                            .val = {.programmaticStreamSerializationAllowed = 1}};
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = static_cast<unsigned>(shape.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                  .stream = queue,
                                  .attrs = &early,
                                  .numAttrs = is_early ? 1U : 0U};
  check(cudaLaunchKernelExC(&config, kernel, arguments));
}

void CudaDevice::require_at_most(int64_t limit, int64_t value, std::string_view what) {
  if (value <= limit) return;
  throw UserError("CUDA", std::format("{} is {}, and the kernels take at most {}", what, value, limit),
                  "pass --device cpu, or use another model");
}

}  // namespace draftsmith::cuda

draftsmith::Device* draftsmith_open_cuda(int index, const draftsmith::KernelSettings& kernels) {
  return new draftsmith::cuda::CudaDevice(index, kernels);
}
