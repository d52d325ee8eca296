#include "ops/device.h"

#include <utility>

#include "core/convert.h"

namespace draftsmith {

Memory Device::allocate(int64_t bytes) {
  if (!rehearsing_) return allocate_block(bytes);
  rehearsed_bytes_ += bytes;
  return {Stack::counting().take(DType::kF32, 0, 0).data, [](std::byte*) {}};
}

void Device::upload(std::span<const std::byte> host, const Tensor& to) {
  DS_CHECK(to.contiguous() && std::ssize(host) == to.bytes());
  if (!rehearsing_) copy(to.data, host.data(), to.bytes());
}

void Device::download(const Tensor& from, std::span<std::byte> host) {
  DS_CHECK(from.contiguous() && std::ssize(host) == from.bytes());
  if (!rehearsing_) copy(host.data(), from.data, from.bytes());
}

std::vector<float> Device::fetch_floats(const Tensor& from) {
  std::vector<float> values(from.size());
  to_floats(fetch<std::byte>(from).data(), from.dtype, from.size(), values.data());
  if (from.scales != nullptr) {
    const auto scales = fetch<float>({reinterpret_cast<std::byte*>(from.scales), DType::kF32, 1, from.rows, from.rows});
    for (int64_t i = 0; i < from.size(); ++i) values[i] *= scales[i / from.cols];
  }
  return values;
}

Device::Needs Device::rehearse(const std::function<void()>& work) {
  DS_CHECK(!rehearsing_);
  const Stack real = std::exchange(stack_, Stack::counting());
  const auto end_rehearsal = [&](Device*) {
    stack_ = real;
    rehearsing_ = false;
  };
  const std::unique_ptr<Device, decltype(end_rehearsal)> guard(this, end_rehearsal);
  rehearsing_ = true;
  rehearsed_flops_ = 0;
  rehearsed_bytes_ = 0;
  work();
  return {.stack_bytes = stack_.peak(), .flops = rehearsed_flops_};
}

void Device::reserve_stack(int64_t bytes) {
  DS_CHECK(stack_.used() == 0);
  if (bytes <= stack_.capacity()) return;
  release_stack();
  stack_memory_ = allocate(bytes);
  stack_ = {stack_memory_.get(), bytes};
}

void Device::release_stack() {
  stack_ = {};
  stack_memory_.reset();
}

void Device::dispatch(std::string_view name, const void* op, double flops) {
  const Stack::Scope scratch(stack_);
  operations_.at(name)(op);
  if (rehearsing_) {
    rehearsed_flops_ += flops;
  } else if (observer_) {
    observer_(name, flops);
  }
}

}  // namespace draftsmith
