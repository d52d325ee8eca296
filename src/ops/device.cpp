#include "ops/device.h"

#include <format>
#include <utility>

#include "core/convert.h"

namespace draftsmith {
namespace {

// Adds the name of an operation to any error of the back end that `work` throws.
template <typename Work>
void naming_operation(std::string_view when, std::string_view name, const Work& work) try {
  work();
} catch (const UserError&) {
  throw;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(std::format("{}, {} the operation {}", error.what(), when, name));
}

Memory no_real_memory() {
  return {Arena::counting().alloc(DType::kF32, 0, 0).data, [](std::byte*) {}};
}

}  // namespace

Memory Device::allocate(int64_t bytes) {
  if (!in_dry_run_) return allocate_block(bytes);
  measured_bytes_ += bytes;
  return no_real_memory();
}

Memory Device::allocate_host(int64_t bytes) {
  if (!in_dry_run_) return allocate_pinned(bytes);
  measured_host_bytes_ += bytes;
  return no_real_memory();
}

void Device::upload(std::span<const std::byte> host, const Tensor& to) {
  DS_CHECK(to.contiguous() && std::ssize(host) == to.bytes());
  if (!in_dry_run_) copy(to.data, host.data(), to.bytes());
}

void Device::download(const Tensor& from, std::span<std::byte> host) {
  DS_CHECK(from.contiguous() && std::ssize(host) == from.bytes());
  if (!in_dry_run_)
    naming_operation("by the end of", last_operation_, [&] { copy(host.data(), from.data, from.bytes()); });
}

std::vector<float> Device::download_floats(const Tensor& from) {
  std::vector<float> values(from.size());
  to_floats(download<std::byte>(from).data(), from.dtype, from.size(), values.data());
  if (from.scales != nullptr) {
    const auto scales =
        download<float>({reinterpret_cast<std::byte*>(from.scales), DType::kF32, 1, from.rows, from.rows});
    for (int64_t i = 0; i < from.size(); ++i) values[i] *= scales[i / from.cols];
  }
  return values;
}

Device::Needs Device::measure(const std::function<void()>& work) {
  DS_CHECK(!in_dry_run_);
  const Arena real = std::exchange(arena_, Arena::counting());
  const auto end_dry_run = [&](Device*) {
    arena_ = real;
    in_dry_run_ = false;
  };
  const std::unique_ptr<Device, decltype(end_dry_run)> guard(this, end_dry_run);
  in_dry_run_ = true;
  measured_ = {};
  measured_bytes_ = measured_host_bytes_ = 0;
  work();
  measured_.arena_bytes = arena_.peak();
  return measured_;
}

Memory Device::allocate_for(const std::function<void(Arena&)>& place) {
  Arena counted = Arena::counting();
  place(counted);
  Memory memory = allocate(counted.peak());
  Arena arena(memory.get(), counted.peak());
  place(arena);
  return memory;
}

void Device::reserve_arena(int64_t bytes) {
  DS_CHECK(arena_.used() == 0);
  if (bytes <= arena_.capacity()) return;
  release_arena();
  arena_memory_ = allocate(bytes);
  arena_ = {arena_memory_.get(), bytes};
}

std::vector<std::string_view> Device::operation_names() const {
  std::vector<std::string_view> names;
  names.reserve(operations_.size());
  for (const auto& [name, function] : operations_) names.push_back(name);
  return names;
}

void Device::release_arena() {
  arena_ = {};
  arena_memory_.reset();
}

void Device::dispatch(std::string_view name, const void* op, double flops) {
  const Arena::Scope scratch(arena_);
  const auto registered = operations_.find(name);
  const auto& function = registered != operations_.end() ? registered->second : default_operation_;
  if (!function) fail_check(std::format("{} has a kernel for the operation {}", description(), name));
  if (!in_dry_run_) last_operation_ = name;
  naming_operation("in", name, [&] { function(op); });
  if (in_dry_run_) {
    measured_.flops += flops;
  } else if (observer_) {
    observer_(name, flops);
  }
}

}  // namespace draftsmith
