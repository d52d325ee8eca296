#pragma once

#include <cuda_runtime.h>

#include <optional>
#include <unordered_set>

#include "backend/cuda/upload_queue.h"
#include "backend/kernel_settings.h"
#include "ops/device.h"
#include "tune/autotuner.h"

namespace draftsmith::cuda {

void check(cudaError_t status);

struct Launch {
  dim3 grid;
  int threads = 256;
  int shared_bytes = 0;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, KernelSettings kernels);
  ~CudaDevice() override;

  std::string description() const override;
  bool is_gpu() const override { return true; }
  DType preferred_dtype() const override { return DType::kBF16; }
  bool computes_fp8() const override { return capability() >= 89; }
  bool scales_fp8_apart() const override { return !uses_hopper_features(); }
  bool fuses_glu(int64_t rows, int64_t cols) const override;
  bool is_tested_architecture() const override { return capability() == 90; }
  int64_t bytes_in_use() const override;
  int64_t bytes_free() const override;
  TuningChoices tuning_choices() override { return {autotuner_->machine(), autotuner_->choices()}; }
  void adopt(const TuningChoices& choices) override { autotuner_->adopt(choices.machine, choices.by_key); }
  void* native_stream() const override { return stream(); }
  Memory allocate_pinned(int64_t bytes) override;
  Memory pin(const Memory& memory, int64_t bytes) override;
  std::unique_ptr<Event> record() override;
  void await_copies() override;

  int multiprocessors() const { return properties_.multiProcessorCount; }
  bool uses_hopper_features() const { return capability() == 90 && !kernels_.portable; }
  const KernelSettings& kernels() const { return kernels_; }
  Autotuner& autotuner() { return *autotuner_; }
  // Returns the stream, and also makes this GPU current on the calling thread.
  cudaStream_t stream() const;

  // Launches a kernel, except in a dry run. Each argument is converted to its parameter's type.
  template <typename... Parameters>
  void launch(void (*kernel)(Parameters...), const Launch& shape, std::type_identity_t<Parameters>... arguments) {
    void* pointers[] = {&arguments...};
    launch_kernel(reinterpret_cast<const void*>(kernel), shape, pointers, false);
  }
  // On Hopper this is a programmatic dependent launch, which overlaps the launch with the end of the kernel before. The
  // kernel must call await_earlier_kernels() before it touches memory.
  template <typename... Parameters>
  void launch_early(void (*kernel)(Parameters...), const Launch& shape, std::type_identity_t<Parameters>... arguments) {
    void* pointers[] = {&arguments...};
    launch_kernel(reinterpret_cast<const void*>(kernel), shape, pointers, uses_hopper_features());
  }

  // Queues the zeroing of a contiguous tensor.
  void clear(const Tensor& tensor) const {
    if (!in_dry_run()) check(cudaMemsetAsync(tensor.data, 0, tensor.bytes(), stream()));
  }

  // Throws a UserError if the model's `what` is larger than the kernels support.
  static void require_at_most(int64_t limit, int64_t value, std::string_view what);

 private:
  int capability() const { return 10 * properties_.major + properties_.minor; }
  Memory allocate_block(int64_t bytes) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void copy_beside(void* to, const void* from, int64_t bytes) override;
  void queue_copy(std::byte* to, std::span<const std::byte> from) override;
  void launch_kernel(const void* kernel, const Launch& shape, void** arguments, bool is_early);
  void check_pinning(cudaError_t status, int64_t bytes) const;

  int index_;
  KernelSettings kernels_;
  cudaDeviceProp properties_{};
  cudaStream_t stream_ = nullptr;
  cudaStream_t copy_stream_ = nullptr;
  std::optional<UploadQueue> uploads_;
  std::optional<Autotuner> autotuner_;
  std::unordered_set<const void*> kernels_with_large_shared_memory_;
};

// Returns false if the module holds no machine code for the current GPU.
bool has_kernels_for_this_gpu();
size_t matmul_library_version();

void register_attention(Device& device);
void register_attention_backward(Device& device);
void register_block_conv(Device& device);
void register_causal_conv(Device& device);
void register_confidence(Device& device);
void register_delta_rule(Device& device);
void register_delta_rule_step(Device& device);
void register_distillation(Device& device);
void register_experts(Device& device);
void register_loss(Device& device);
void register_matmul(CudaDevice& device);
void register_norm(Device& device);
void register_optimizer(Device& device);
void register_paged_attention(Device& device);
void register_quantise(Device& device);
void register_rope(Device& device);
void register_routing(Device& device);
void register_rows(Device& device);
void register_sample(Device& device);
void register_selector(Device& device);
void register_swiglu(Device& device);

namespace sm90 {
void register_attention(Device& device);
void register_attention_backward(Device& device);
void register_delta_rule(Device& device);
void register_experts(Device& device);
void register_glu_matmul(Device& device);
void register_symmetric_matmul(Device& device);
bool glu_matmul_pays(const CudaDevice& gpu, int64_t rows, int64_t cols);
}  // namespace sm90

}  // namespace draftsmith::cuda
