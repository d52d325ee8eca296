#include "plan/device_rates.h"

#include "core/stopwatch.h"
#include "ops/quantise.h"
#include "ops/rows.h"

namespace draftsmith {
namespace {

// The first of two rounds is a warm-up, in which kernels are tuned and a GPU reaches its power limit.
template <typename Op>
double runs_per_second(Device& device, const Op& op) {
  const double round_seconds = device.is_gpu() ? 0.4 : 0.04;
  device.reserve_arena(device.measure([&] { device.run(op); }).arena_bytes);
  double rate = 0;
  for (int round = 0; round < 2; ++round) {
    const Stopwatch watch;
    for (double runs = 0; watch.seconds() < round_seconds; rate = runs / watch.seconds()) {
      for (int queued = 0; queued < (device.is_gpu() ? 16 : 1); ++queued, ++runs) device.run(op);
      device.record()->wait();
    }
  }
  return rate;
}

}  // namespace

DeviceRates DeviceRates::measure(Device& device, DType activations) {
  const int64_t side = device.is_gpu() ? 8192 : 1024;
  const bool has_fp8 = device.is_gpu() && device.computes_fp8();
  Tensor x;
  Tensor out;
  Tensor in_fp8;
  const Memory memory = device.allocate_for([&](Arena& arena) {
    x = arena.alloc(activations, side, side);
    out = arena.alloc_like(x);
    if (has_fp8) in_fp8 = arena.alloc(DType::kFP8, side, side);
  });
  // Zeros would draw less power, and so run faster than real values do.
  device.run(ops::Fill{.out = x, .deviation = 1});
  const ops::Matmul matmul{.a = x, .b = x, .out = out};
  DeviceRates rates{.whose = device.description(), .flops = matmul.flops() * runs_per_second(device, matmul)};
  rates.fp8_flops = rates.flops;
  if (has_fp8) {
    device.run(ops::Quantise{.x = x, .out = in_fp8});
    rates.fp8_flops = matmul.flops() * runs_per_second(device, ops::Matmul{.a = in_fp8, .b = in_fp8, .out = out});
  }
  rates.bytes = 2 * static_cast<double>(x.bytes()) * runs_per_second(device, ops::GatherRows{.table = x, .out = out});
  if (!device.has_own_memory()) return rates;
  const Memory host = device.allocate_pinned(x.bytes());
  device.download(x, std::span(host.get(), x.bytes()));
  const Stopwatch watch;
  device.upload(std::span(host.get(), x.bytes()), out);
  rates.link = static_cast<double>(x.bytes()) / watch.seconds();
  return rates;
}

}  // namespace draftsmith
