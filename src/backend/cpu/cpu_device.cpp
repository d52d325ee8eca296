#include "backend/cpu/cpu_device.h"

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <format>
#include <thread>

#include "core/log.h"
#include "io/environment.h"
#include "io/host.h"

namespace draftsmith::cpu {
namespace {

struct CpuEvent final : Event {
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();

  void wait() const override {}
  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time - static_cast<const CpuEvent&>(earlier).time).count();
  }
};

int64_t stand_in_bytes() {
  constexpr const char* kName = "DRAFTSMITH_CPU_DEVICE_BYTES";
  const std::string text = variable({kName}, "0");
  if (text.find_first_not_of("0123456789") != std::string::npos)
    throw UserError(kName, std::format("is '{}'", text), "set it to a whole number of bytes, or unset it");
  return std::strtoll(text.c_str(), nullptr, 10);
}

}  // namespace

CpuDevice::CpuDevice(int ranks_on_host)
    : ranks_on_host_(ranks_on_host), threads_(omp_get_max_threads()), own_memory_bytes_(stand_in_bytes()) {
  if (ranks_on_host > 1) {
    threads_ = std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / ranks_on_host, 1, threads_);
    omp_set_num_threads(threads_);
  }
  for (const auto register_family :
       {register_attention, register_block_conv, register_confidence, register_delta_net, register_distillation,
        register_experts, register_loss, register_matmul, register_norm, register_optimizer, register_paged_attention,
        register_quantise, register_rope, register_rows, register_sample, register_selector, register_swiglu}) {
    register_family(*this);
  }
  // Setting up a model runs operations on single rows before any dry run has sized the arena.
  reserve_arena(int64_t{threads_} << 19U);
}

CpuDevice::~CpuDevice() { release_arena(); }

std::string CpuDevice::description() const { return std::format("CPU ({} threads)", threads_); }

DType CpuDevice::preferred_dtype() const { return has_bf16_instructions() ? DType::kBF16 : DType::kF32; }

int64_t CpuDevice::bytes_in_use() const { return has_own_memory() ? allocated_.load() : peak_resident_bytes(); }

int64_t CpuDevice::bytes_free() const {
  return has_own_memory() ? own_memory_bytes_ - allocated_ : free_host_memory() / ranks_on_host_;
}

Memory CpuDevice::allocate_counted(int64_t bytes, std::atomic<int64_t>& total) {
  // Linux overcommits memory and kills the process later, so the total is checked here.
  const bool may_fit = allocated_ + pinned_ + bytes <= sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  void* memory = may_fit ? std::aligned_alloc(Arena::kAlignment, round_up(bytes, Arena::kAlignment)) : nullptr;
  if (memory == nullptr) {
    throw UserError("CPU", std::format("cannot allocate {}", format_bytes(static_cast<double>(bytes))),
                    "free some memory, or use a machine with more");
  }
  total += bytes;
  return {static_cast<std::byte*>(memory), [&total, bytes](std::byte* block) {
            total -= bytes;
            std::free(block);
          }};
}

std::unique_ptr<Event> CpuDevice::record() { return std::make_unique<CpuEvent>(); }

void CpuDevice::copy(void* to, const void* from, int64_t bytes) { std::memcpy(to, from, bytes); }

void CpuDevice::for_each(int64_t count, int64_t scratch_floats, const std::function<void(int64_t, float*)>& task) {
  const Arena::Scope scope(arena());
  const Tensor scratch = arena().alloc_padded(DType::kF32, threads_, scratch_floats);
  if (in_dry_run()) return;
  const int64_t grain = ceil_div(count, 16L * threads_);
#pragma omp parallel for num_threads(threads_) schedule(dynamic, grain)
  for (int64_t index = 0; index < count; ++index) task(index, scratch.row<float>(omp_get_thread_num()));
}

void CpuDevice::copy_rows(const Tensor& from, const Tensor& to) {
  for_each(from.rows, from.cols, [&](int64_t row, float* values) {
    load_row(from, row, values);
    store_row(values, to, row);
  });
}

void CpuDevice::sum_each(int64_t count, int64_t scratch_floats, const Tensor& total,
                         const std::function<void(int64_t, float*, float*)>& task) {
  constexpr int64_t kParts = 64;
  const Tensor sums = arena().alloc_padded(DType::kF32, kParts, total.cols);
  for_each(kParts, scratch_floats, [&](int64_t part, float* scratch) {
    auto* sum = sums.row<float>(part);
    std::fill_n(sum, sums.cols, 0.0F);
    for (int64_t index = count * part / kParts; index < count * (part + 1) / kParts; ++index) task(index, scratch, sum);
  });
  for_each(total.cols, 0, [&](int64_t col, float*) {
    double sum = 0;
    for (int64_t part = 0; part < kParts; ++part) sum += sums.row<float>(part)[col];
    total.row<float>()[col] += static_cast<float>(sum);
  });
}

}  // namespace draftsmith::cpu
