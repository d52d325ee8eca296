#include "plan/device_rates.h"

#include <array>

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
  // The operands differ, since FP8's fast accumulation loses so much of a sum of squares that the autotuner's check
  // would refuse every kernel.
  std::array<Tensor, 2> operands;
  std::array<Tensor, 2> in_fp8;
  Tensor out;
  const Memory memory = device.allocate_for([&](Arena& arena) {
    out = arena.alloc(activations, side, side);
    for (Tensor& operand : operands) operand = arena.alloc_like(out);
    for (Tensor& operand : in_fp8) operand = has_fp8 ? arena.alloc(DType::kFP8, side, side) : Tensor{};
  });
  for (size_t i = 0; i < operands.size(); ++i) {
    // Zeros would draw less power, and so run faster than real values do.
    device.run(ops::Fill{.out = operands.at(i), .deviation = 1, .key = i * out.size()});
    if (has_fp8) device.run(ops::Quantise{.x = operands.at(i), .out = in_fp8.at(i)});
  }
  const Tensor& x = operands[0];
  const ops::Matmul matmul{.a = x, .b = operands[1], .out = out};
  DeviceRates rates{.whose = device.description(), .flops = matmul.flops() * runs_per_second(device, matmul)};
  rates.fp8_flops =
      has_fp8 ? matmul.flops() * runs_per_second(device, ops::Matmul{.a = in_fp8[0], .b = in_fp8[1], .out = out})
              : rates.flops;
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
