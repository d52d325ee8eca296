#include "plan/memory_plan.h"

#include <algorithm>
#include <format>
#include <utility>

namespace draftsmith {
namespace {

// These estimate the memory that libraries allocate themselves, for kernels, scratch space and staging buffers.
constexpr int64_t kGpuLibraryBytes = 250'000'000;
constexpr int64_t kCpuLibraryBytes = 100'000'000;
constexpr int64_t kNcclBytes = 1'000'000'000;

MemoryPlan plan_rank(Device& device, const RunShape& shape, bool trains) {
  MemoryPlan plan{.rank = shape.layout.is_split() ? (trains ? "each drafter rank" : "each target rank")
                                                  : (shape.layout.ranks() > 1 ? "each rank" : "the run")};
  Communicator world(device, shape.layout.ranks());
  Communicator drafters(device, shape.layout.drafters);
  const Device::Needs needs = device.measure([&] {
    RankState state(device, shape, world, trains ? &drafters : nullptr, 1, [&](std::string name) {
      plan.parts.push_back({std::move(name), device.measured_bytes() - plan.bytes()});
    });
    state.run_largest_work(device, shape);
    plan.shared_host_bytes = state.target.host_bytes();
    plan.streamed_bytes = state.target.streamed_bytes();
    plan.own_host_bytes = device.measured_host_bytes() - plan.shared_host_bytes;
  });
  plan.parts.push_back({std::format("activations for {} tokens{}", shape.bounds.rows,
                                    trains ? std::format(" and {} anchors", shape.bounds.anchors) : ""),
                        needs.arena_bytes});
  plan.parts.push_back({"libraries (an estimate)", library_bytes(device, shape.layout.ranks())});
  return plan;
}

}  // namespace

int64_t library_bytes(const Device& device, int ranks) {
  return device.is_gpu() ? kGpuLibraryBytes + (ranks > 1 ? kNcclBytes : 0) : kCpuLibraryBytes;
}

int64_t MemoryPlan::bytes() const {
  int64_t total = 0;
  for (const Part& part : parts) total += part.bytes;
  return total;
}

std::vector<MemoryPlan> plan_memory(Device& device, const RunShape& shape) {
  if (!shape.layout.is_split()) return {plan_rank(device, shape, true)};
  return {plan_rank(device, shape, false), plan_rank(device, shape, true)};
}

int64_t max_bytes(const std::vector<MemoryPlan>& plans) {
  return std::ranges::max(plans, {}, &MemoryPlan::bytes).bytes();
}

int64_t checkpoint_bytes(const RunShape& shape) {
  return 8 * DrafterWeights::sizes(shape.drafter).total() + 4 * shape.optimizer.variance_size({shape.drafter, 0, 1});
}

int64_t snapshot_bytes(const RunShape& shape, bool checkpoints) {
  const Sharding sharding(shape.drafter, 0, shape.layout.drafters);
  return (checkpoints ? 8 * sharding.share_size() + 4 * shape.optimizer.variance_size(sharding) : 0) +
         size_of(shape.precision.activations) * DrafterWeights::sizes(shape.drafter).total();
}

}  // namespace draftsmith
