#include "plan/offload_plan.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "plan/time_estimate.h"

namespace draftsmith {
namespace {

struct Placement {
  Offload offload;
  MemoryPlan memory;
};

Placement place(Device& device, RunShape shape, const Offload& offload) {
  shape.offload = offload;
  return {offload, plan_memory(device, shape).front()};
}

bool may_offload(const RunShape& shape, const MemoryBudget& budget) {
  return budget.host_bytes > 0 && !shape.layout.is_split();
}

bool may_be_packed(const RunShape& shape) {
  return shape.weights == nullptr && !shape.target.quantisation.method.empty();
}

// A host is not refused for sizes that the weights may yet lower.
bool host_holds(int64_t bytes, const RunShape& shape, const MemoryBudget& budget) {
  return bytes <= budget.host_bytes || may_be_packed(shape);
}

// Looking up tokens across the link costs next to nothing, so the embedding always goes first, unless it is the LM
// head.
Offload offload_of(const RunShape& shape, bool optimizer, int64_t batches_ahead = 0) {
  return {shape.target_layers(), !shape.target.tied_head, optimizer, batches_ahead};
}

// Returns `offload` with as few streamed layers as fit the device, or nothing if it does not fit.
std::optional<Placement> with_fewest_layers(Device& device, const RunShape& shape, const Offload& offload,
                                            int64_t device_bytes) {
  const std::optional<Offload> fitting = offload.with_fewest_layers(
      [&](const Offload& tried) { return place(device, shape, tried).memory.bytes() <= device_bytes; });
  return fitting ? std::optional(place(device, shape, *fitting)) : std::nullopt;
}

// A streamed layer's transfer overlaps the layers since the streamed one before it. They are evenly spread, so these
// gaps are of two lengths.
double seconds_waiting(int64_t layers, int64_t streamed, double of_all_layers, double of_all_transfers) {
  // The estimates are rough, so a transfer counts as hidden only with some time to spare.
  constexpr double kUsableShare = 0.85;
  if (streamed == 0) return 0;
  const auto [gap, longer_gaps] = std::div(layers, streamed);
  const auto waiting = [&](int64_t count, int64_t overlapped) {
    return static_cast<double>(count) *
           std::max(0.0, of_all_transfers / static_cast<double>(streamed) - kUsableShare * of_all_layers *
                                                                                static_cast<double>(overlapped) /
                                                                                static_cast<double>(layers));
  };
  return waiting(streamed - longer_gaps, gap) + waiting(longer_gaps, gap + 1);
}

}  // namespace

std::optional<int64_t> needed_host_bytes(Device& device, const RunShape& shape, const MemoryBudget& budget) {
  std::optional<int64_t> least;
  if (!may_offload(shape, budget)) return least;
  for (const bool optimizer : {false, true}) {
    if (const auto fitting = with_fewest_layers(device, shape, offload_of(shape, optimizer), budget.bytes))
      least = std::min(least.value_or(INT64_MAX), fitting->memory.host_bytes(budget.ranks_on_host));
  }
  return least;
}

int64_t needed_bytes(Device& device, const RunShape& shape, const MemoryBudget& budget) {
  const int64_t resident = max_bytes(plan_memory(device, shape));
  if (resident <= budget.bytes || !may_offload(shape, budget)) return resident;
  const MemoryPlan most = place(device, shape, offload_of(shape, true)).memory;
  if (most.bytes() > budget.bytes) return std::min(resident, most.bytes());
  const bool fits = host_holds(most.host_bytes(budget.ranks_on_host), shape, budget) ||
                    host_holds(needed_host_bytes(device, shape, budget).value(), shape, budget);
  return fits ? most.bytes() : resident;
}

OffloadPlan OffloadPlan::make(Device& device, const TrainSettings& settings, const RunShape& shape,
                              int64_t batch_tokens, const MemoryBudget& budget) {
  constexpr int64_t kMaxBatchesAtOnce = 16;
  if (max_bytes(plan_memory(device, shape)) <= budget.bytes) return {};
  const DeviceRates rates = DeviceRates::for_plan(device, settings, shape.precision.activations);
  const TimeEstimate estimate(device, shape, rates);
  const int64_t step_tokens = ceil_div(batch_tokens, shape.layout.ranks());
  const int64_t pass_tokens = std::min(step_tokens, std::max(shape.bounds.rows, shape.bounds.tree_rows));
  const int64_t passes = ceil_div(step_tokens, pass_tokens);
  // The prefix cache reads one tree at a time.
  const int64_t most_at_once = shape.bounds.tree_rows > 0 || shape.stored ? 1 : std::min(passes, kMaxBatchesAtOnce);

  std::optional<OffloadPlan> best;
  for (const bool optimizer : {false, true}) {
    for (int64_t doubled = 1; doubled < 2 * most_at_once; doubled *= 2) {
      const int64_t at_once = std::min(doubled, most_at_once);
      const auto fitting = with_fewest_layers(device, shape, offload_of(shape, optimizer, at_once - 1), budget.bytes);
      if (!fitting || !host_holds(fitting->memory.host_bytes(budget.ranks_on_host), shape, budget)) break;
      const MemoryPlan& memory = fitting->memory;
      const double waiting = seconds_waiting(shape.target_layers(), fitting->offload.layers,
                                             estimate.target_seconds(at_once * pass_tokens),
                                             static_cast<double>(memory.streamed_bytes) / rates.link);
      // The optimiser's state crosses the link in each direction, and nothing hides that.
      const double extra =
          waiting * static_cast<double>(ceil_div(passes, at_once)) / static_cast<double>(settings.replay) +
          2 * static_cast<double>(memory.own_host_bytes) / rates.link;
      if (!best || extra < best->extra_seconds) {
        best = {fitting->offload,
                memory.host_bytes(budget.ranks_on_host),
                shape.target_layers(),
                at_once * pass_tokens,
                rates.link,
                estimate.step_seconds(step_tokens, settings.anchor_rate, settings.replay),
                extra,
                draftsmith::may_be_packed(shape)};
      }
      if (waiting == 0) break;
    }
  }
  return best.value();
}

Json OffloadPlan::to_json() const {
  return {{"streamed_layers", offload.layers},
          {"embedding", offload.embedding},
          {"optimizer", offload.optimizer},
          {"batches_ahead", offload.batches_ahead},
          {"host_gb", static_cast<double>(host_bytes) / 1e9},
          {"added_time", offload.any() ? extra_seconds / step_seconds : 0}};
}

Offload OffloadPlan::offload_from(const Json& json) {
  return {json.at("streamed_layers"), json.at("embedding"), json.at("optimizer"), json.at("batches_ahead")};
}

std::string OffloadPlan::to_text() const {
  constexpr double kMuch = 0.25;
  if (!offload.any()) return "";
  std::vector<std::string> parts;
  if (offload.layers > 0) {
    parts.push_back(std::format("{} of the target's {} layers, streamed for {} tokens at a time", offload.layers,
                                target_layers, tokens_at_once));
  }
  if (offload.embedding) parts.emplace_back("the embedding");
  if (offload.optimizer) parts.emplace_back("the drafter's master weights and moments");
  return std::format(
      "offloaded to {}{} of the host's memory: {}\n"
      "offloading adds about {:.0f}% to a step, with a link of {:.0f} GB/s{}\n",
      may_be_packed ? "at most " : "", format_bytes(static_cast<double>(host_bytes)), join(parts, "; "),
      100 * extra_seconds / step_seconds, link_rate / 1e9,
      extra_seconds > kMuch * step_seconds ? "; a step of more tokens would lower that" : "");
}

}  // namespace draftsmith
