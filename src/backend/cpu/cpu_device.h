#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "core/convert.h"
#include "ops/device.h"
#include "ops/matmul.h"

namespace draftsmith::cpu {

// Operations compute in FP32 and round once, when they store a result.
class CpuDevice : public Device {
 public:
  // If several ranks run on this host, each device takes its share of the cores and the memory.
  explicit CpuDevice(int ranks_on_host = 1);
  ~CpuDevice() override;

  std::string description() const override;
  bool is_gpu() const override { return false; }
  bool has_own_memory() const override { return own_memory_bytes_ > 0; }
  DType preferred_dtype() const override;
  bool computes_fp8() const override { return true; }
  int64_t bytes_in_use() const override;
  int64_t bytes_free() const override;
  Memory allocate_pinned(int64_t bytes) override { return allocate_counted(bytes, pinned_); }
  std::unique_ptr<Event> record() override;

  // Calls task(index, scratch) on all cores. A dry run skips the calls, so operations must touch data only in a task.
  void for_each(int64_t count, int64_t scratch_floats, const std::function<void(int64_t, float*)>& task);
  // Calls task(index, scratch, sum), and adds whatever the tasks add to `sum` to the F32 vector `total`. The order of
  // the additions does not depend on the number of cores.
  void sum_each(int64_t count, int64_t scratch_floats, const Tensor& total,
                const std::function<void(int64_t, float*, float*)>& task);
  // Copies rows and converts their type. FP8 rows are read without applying their scales.
  void copy_rows(const Tensor& from, const Tensor& to);

 private:
  Memory allocate_block(int64_t bytes) override { return allocate_counted(bytes, allocated_); }
  Memory allocate_counted(int64_t bytes, std::atomic<int64_t>& total);
  void copy(void* to, const void* from, int64_t bytes) override;

  int ranks_on_host_;
  int threads_;
  // If this is set, the CPU stands in for a card with that much memory, so that offloading can be tested without one.
  int64_t own_memory_bytes_;
  std::atomic<int64_t> allocated_ = 0;
  std::atomic<int64_t> pinned_ = 0;
};

inline void load(const Tensor& from, int64_t row, int64_t col, int64_t count, float* out) {
  to_floats(from.at(row, col), from.dtype, count, out);
  if (!from.has_deferred_scales()) return;
  for (int64_t i = 0; i < count; ++i) out[i] *= from.scales[row] * from.col_scales[col + i];
}
inline void store(const float* values, int64_t count, const Tensor& to, int64_t row, int64_t col) {
  from_floats(values, count, to.dtype, to.at(row, col));
}
inline void load_row(const Tensor& from, int64_t row, float* out) { load(from, row, 0, from.cols, out); }
void store_fp8_row(const float* values, const Tensor& to, int64_t row);
inline void store_row(const float* values, const Tensor& to, int64_t row) {
  if (to.dtype == DType::kFP8) {
    store_fp8_row(values, to, row);
  } else {
    store(values, to.cols, to, row, 0);
  }
}

bool has_bf16_instructions();
// Runs a matmul as part of another operation, and frees its scratch memory.
void run_matmul(CpuDevice& cpu, const ops::Matmul& op);

void register_attention(Device& device);
void register_block_conv(Device& device);
void register_confidence(Device& device);
void register_delta_net(Device& device);
void register_distillation(Device& device);
void register_experts(Device& device);
void register_loss(Device& device);
void register_matmul(Device& device);
void register_norm(Device& device);
void register_optimizer(Device& device);
void register_paged_attention(Device& device);
void register_quantise(Device& device);
void register_rope(Device& device);
void register_rows(Device& device);
void register_sample(Device& device);
void register_selector(Device& device);
void register_swiglu(Device& device);

}  // namespace draftsmith::cpu
