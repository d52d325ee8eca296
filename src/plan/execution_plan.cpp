#include "plan/execution_plan.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include <ranges>
#include "io/host.h"
#include "plan/offload_plan.h"
#include "plan/remedies.h"

namespace draftsmith {
namespace {

// Below these sizes, a micro-batch is too small to keep a device busy.
constexpr int64_t kMinTokens = 256;
constexpr int64_t kMinAnchors = 32;
// Each pass of the drafter reads its context again, so with fewer anchors than this a smaller prefix cache is faster.
constexpr int64_t kMinAnchorsWithPrefixCache = 128;
// Beside what it offloads, a rank needs this much of the host's memory for libraries, batches and loading.
constexpr int64_t kHostBytesForEachRank = 1'000'000'000;

// Chunks are as large as micro-batches. If those are small only because the step is, chunks keep their usual size.
int64_t chunk_tokens_for(int64_t micro_batch_tokens, int64_t batch_tokens) {
  return micro_batch_tokens >= batch_tokens ? std::max(micro_batch_tokens, kUsualPassTokens) : micro_batch_tokens;
}

// Holds the sizes of one pass, as far as they are known without a schedule.
struct PassSizes {
  BatchBounds bounds;
  int64_t chunk_tokens = kUsualPassTokens;
};

std::vector<Precision> precisions_to_try(const Device& device, const TrainSettings& settings,
                                         const TargetConfig& target) {
  std::vector<Precision> precisions{Precision::choose(settings.machine.precision, device, target)};
  const Precision smallest = Precision::smallest(device, target);
  if (settings.machine.precision == "auto" && device.is_gpu() && smallest.name != precisions[0].name)
    precisions.push_back(smallest);
  return precisions;
}

// Returns the layouts in order of preference. Data parallelism comes first, because no rank waits for a rank of another
// kind. The split layouts follow, the best balanced first.
std::vector<Layout> layouts_to_try(const TrainSettings& settings, const Job& job, int ranks) {
  if (const std::optional<Layout> chosen = Layout::parse(settings.layout, ranks)) return {*chosen};
  if (job.features) return {{.drafters = ranks}};
  // The costs are multiplications per token: for a target layer, its size in FP8 bytes less its idle experts. A block
  // position goes through the drafter three times (one forward and two backward) and through the LM head twice.
  Arena counted = Arena::counting();
  WeightTable unused;
  int64_t idle = 0;
  for (int64_t layer = 0; layer <= job.drafter.taps.back(); ++layer) {
    TargetLayer::allocate_in(job.target, layer, TargetFormats::of({.fp8_target = true}), counted, unused);
    idle +=
        std::visit([&](const auto& mlp) { return mlp.idle_weights(job.target.hidden); }, job.target.layers[layer].mlp);
  }
  const auto of_target = static_cast<double>(counted.peak() - idle) / static_cast<double>(settings.replay);
  const int64_t head = job.target.vocabulary * job.target.hidden;
  const double of_drafter =
      settings.anchor_rate *
      static_cast<double>(job.drafter.block_size * (3 * DrafterWeights::sizes(job.drafter).total() + 2 * head));
  std::vector<Layout> layouts{{.drafters = ranks}};
  for (int targets = 1; targets < ranks; ++targets) layouts.push_back({targets, ranks - targets});
  std::ranges::stable_sort(layouts.begin() + 1, layouts.end(), {}, [&](Layout layout) {
    return std::max(of_target / layout.targets, of_drafter / layout.drafters);
  });
  return layouts;
}

// Returns the smallest batch bounds that the settings allow, if the longest sample has `longest` tokens.
PassSizes smallest_bounds(const TrainSettings& settings, int64_t longest, int64_t batch_tokens) {
  const int64_t tokens = std::min(batch_tokens, settings.micro_batch_tokens.value_or(kMinTokens));
  const int64_t rows = std::max(std::min(longest, settings.length_limit()), tokens);
  return {{.rows = rows,
           .documents = ceil_div(tokens, 32),
           .anchors = std::min(rows, settings.micro_batch_anchors.value_or(kMinAnchors))},
          chunk_tokens_for(tokens, batch_tokens)};
}

// Returns the shapes that may need the least memory.
std::vector<RunShape> smallest_shapes(const Device& device, const Attempt& attempt, const Job& job,
                                      const PassSizes& sizes) {
  const TrainSettings& settings = attempt.settings;
  std::vector<Layout> layouts{
      Layout::parse(settings.layout, attempt.ranks).value_or(Layout{.drafters = attempt.ranks})};
  if (settings.layout == "auto" && attempt.ranks > 1 && !job.features && !attempt.stores_features)
    layouts.push_back({1, attempt.ranks - 1});
  std::vector<RunShape> shapes;
  for (const Precision& precision : precisions_to_try(device, settings, job.target)) {
    for (const Layout layout : layouts) {
      RunShape& shape = shapes.emplace_back(RunShape::of(settings, job, precision, layout, sizes.bounds));
      shape.chunk_tokens = sizes.chunk_tokens;
      if (attempt.stores_features)
        shape.stored = FeatureShape{DType::kBF16, shape.features().states(), job.target.hidden};
    }
  }
  return shapes;
}

int64_t min_bytes(Device& device, const Attempt& attempt, const Job& job, const PassSizes& sizes, MemoryBudget budget) {
  // Any further GPUs of a remedy are on this host.
  budget.ranks_on_host += attempt.ranks - budget.ranks;
  int64_t min_needed = INT64_MAX;
  for (const RunShape& shape : smallest_shapes(device, attempt, job, sizes))
    min_needed = std::min(min_needed, needed_bytes(device, shape, budget));
  return min_needed;
}

// Extraction needs a little less memory than a split layout's target rank, which stands in for it here.
std::string note_on_extraction(Device& device, const TrainSettings& settings, const Job& job,
                               const MemoryBudget& budget, const PassSizes& sizes) {
  RunShape shape = RunShape::of(settings, job, Precision::smallest(device, job.target), {1, 1}, sizes.bounds);
  shape.chunk_tokens = sizes.chunk_tokens;
  shape.stored.reset();
  int64_t bytes = plan_memory(device, shape).front().bytes();
  // As many layers are streamed as the host holds.
  for (int64_t layers = shape.target_layers(); layers > 0; --layers) {
    shape.offload = {.layers = layers, .embedding = !job.target.tied_head};
    const MemoryPlan streamed = plan_memory(device, shape).front();
    if (streamed.host_bytes(1) > budget.host_bytes) continue;
    bytes = std::min(bytes, streamed.bytes());
    break;
  }
  if (bytes <= budget.bytes) return "";
  return std::format(" on a device with {} free", format_bytes(static_cast<double>(bytes)));
}

[[noreturn]] void refuse(Device& device, const Attempt& asked, const Job& job, const MemoryBudget& budget,
                         int64_t needed, int64_t longest) {
  const TrainSettings& settings = asked.settings;
  const int64_t batch_tokens = job.batch_tokens > 0 ? job.batch_tokens : settings.batch_tokens.value_or(INT32_MAX);
  const auto fits = [&](const Attempt& attempt) {
    return min_bytes(device, attempt, job, smallest_bounds(attempt.settings, longest, batch_tokens), budget) <=
           budget.bytes;
  };
  const PassSizes sizes = smallest_bounds(settings, longest, batch_tokens);
  const std::string remedies =
      describe_remedies(asked, device, job, note_on_extraction(device, settings, job, budget, sizes), fits);
  const auto as_size = [](int64_t bytes) { return format_bytes(static_cast<double>(std::max<int64_t>(bytes, 0))); };
  int64_t of_host = INT64_MAX;
  for (const RunShape& shape : smallest_shapes(device, asked, job, sizes))
    of_host = std::min(of_host, needed_host_bytes(device, shape, budget).value_or(INT64_MAX));
  if (of_host < INT64_MAX && of_host > budget.host_bytes) {
    const int64_t of_processes = budget.ranks_on_host * kHostBytesForEachRank;
    throw UserError(
        "the host",
        std::format("this run needs at least {} of the host's memory for what {} has no room for, and {} is free",
                    as_size(of_host + of_processes), device.description(), as_size(budget.host_bytes + of_processes)),
        "use a host with that much memory; otherwise, " + remedies);
  }
  throw UserError(device.description(),
                  std::format("this run needs at least {}, and {} is free", as_size(needed), as_size(budget.bytes)),
                  remedies);
}

// Shrinks the micro-batch until the run fits: first its tokens, down to the longest sample, then its anchors per pass,
// and last the target's chunks. Returns nothing if no size fits. `min_needed` is lowered to the least memory that a
// failed attempt needed.
std::optional<ExecutionPlan> fit_batches(Device& device, const TrainSettings& settings, const Job& job,
                                         const MemoryBudget& budget, ExecutionPlan execution, int64_t longest,
                                         int64_t& min_needed) {
  const bool has_cache = execution.prefix_cache_tokens > 0;
  const int64_t min_anchors = has_cache ? kMinAnchorsWithPrefixCache : kMinAnchors;
  const int64_t min_tokens = std::max(longest, kMinTokens);
  int64_t& tokens = execution.micro_batch_tokens;
  tokens = settings.micro_batch_tokens.value_or(
      std::min<int64_t>(job.batch_tokens, device.is_gpu() ? kUsualPassTokens : 2048));
  for (;; tokens = std::max(tokens / 2, tokens > min_tokens ? min_tokens : kMinTokens)) {
    const BatchSchedule schedule(settings, job, execution.division());
    const int64_t anchors = schedule.bounds().anchors;
    for (int64_t passes = 1;; passes += ceil_div(passes, 4)) {
      execution.micro_batch_anchors =
          settings.micro_batch_anchors.value_or(std::max(ceil_div(anchors, passes), std::min(anchors, min_anchors)));
      const int64_t bytes = needed_bytes(device, execution.shape(device, settings, job, schedule), budget);
      if (bytes <= budget.bytes) return execution;
      min_needed = std::min(min_needed, bytes);
      const bool tokens_go_first = !settings.micro_batch_tokens && tokens > min_tokens;
      if (tokens_go_first || settings.micro_batch_anchors || execution.micro_batch_anchors <= min_anchors) break;
    }
    if (settings.micro_batch_tokens || tokens <= (has_cache ? min_tokens : kMinTokens)) return {};
  }
}

// Works as fit_batches() does, with the largest prefix cache that leaves room for the rest.
std::optional<ExecutionPlan> fit_prefix_cache(Device& device, const TrainSettings& settings, const Job& job,
                                              const MemoryBudget& budget, ExecutionPlan execution, int64_t longest,
                                              int64_t& min_needed) {
  for (std::optional<int64_t>& size = execution.prefix_cache_tokens;; size = MicroBatcher::smaller_cache(*size)) {
    std::optional<ExecutionPlan> fitted = fit_batches(device, settings, job, budget, execution, longest, min_needed);
    if (fitted || size.value_or(0) == 0) return fitted;
  }
}

std::optional<int64_t> wanted_prefix_cache(const TrainSettings& settings, const Job& job, int64_t longest) {
  if (!settings.machine.prefix_cache || job.features) return {};
  const int64_t tokens = MicroBatcher::full_cache(longest);
  const SessionIndex sessions(job.samples.train, job.has_sessions, job.batch_tokens);
  return MicroBatcher::gains_from_cache(job.samples.train, sessions, tokens) ? std::optional(tokens) : std::nullopt;
}

bool still_suits(Device& device, const TrainSettings& settings, const Job& job, const MemoryBudget& budget,
                 const ExecutionPlan& execution) {
  if (execution.precision != settings.machine.precision || execution.layout.ranks() != budget.ranks ||
      (settings.layout != "auto" && settings.layout != execution.layout.name()) ||
      settings.micro_batch_tokens.value_or(execution.micro_batch_tokens) != execution.micro_batch_tokens ||
      settings.micro_batch_anchors.value_or(execution.micro_batch_anchors) != execution.micro_batch_anchors) {
    return false;
  }
  const BatchSchedule schedule(settings, job, execution.division());
  return needed_bytes(device, execution.shape(device, settings, job, schedule), budget) <= budget.bytes;
}

// Works as fit_prefix_cache() does, with the first layout and precision that fit.
std::optional<ExecutionPlan> fit_layout(Device& device, const TrainSettings& settings, const Job& job,
                                        const MemoryBudget& budget, std::optional<int64_t> cache_tokens,
                                        int64_t longest, int64_t& min_needed) {
  for (const Layout layout : layouts_to_try(settings, job, budget.ranks)) {
    if (layout.is_split() && budget.host_bytes > 0) continue;
    const std::string why = settings.layout != "auto" ? "as asked"
                            : job.features            ? "since the features are stored"
                            : budget.host_bytes > 0   ? "since no layout fits without offloading"
                            : layout.is_split()       ? std::format("since both models together need {} a rank",
                                                                    format_bytes(static_cast<double>(min_needed)))
                                                      : "since both models fit on each rank";
    for (const Precision& precision : precisions_to_try(device, settings, job.target)) {
      // A schedule takes seconds to build on a large data set, so first check that the smallest batch would fit.
      const RunShape smallest = RunShape::of(settings, job, precision, layout, {1, 1, 1});
      if (const int64_t bytes = needed_bytes(device, smallest, budget); bytes > budget.bytes) {
        min_needed = std::min(min_needed, bytes);
        continue;
      }
      const ExecutionPlan start{.precision = std::string(precision.name),
                                .layout = layout,
                                .why_layout = why,
                                .prefix_cache_tokens = cache_tokens};
      if (std::optional<ExecutionPlan> execution =
              fit_prefix_cache(device, settings, job, budget, start, longest, min_needed))
        return execution;
    }
  }
  return std::nullopt;
}

// Returns the budget less what streaming needs to hide its transfers: the features and residual streams of two usual
// passes. The sizes of the passes must not depend on measured rates, since they change the result by rounding.
MemoryBudget with_room_for_streaming(MemoryBudget budget, const Job& job) {
  const int64_t tokens = job.features ? 0 : std::min(2 * kUsualPassTokens, job.batch_tokens / budget.ranks);
  budget.bytes -= tokens * (job.drafter.feature_width() + 2 * job.target.hidden) * size_of(DType::kBF16);
  return budget;
}

}  // namespace

RunShape ExecutionPlan::shape(const Device& device, const TrainSettings& settings, const Job& job,
                              const BatchSchedule& schedule) const {
  RunShape shape =
      RunShape::of(settings, job, Precision::choose(precision, device, job.target), layout, schedule.bounds());
  shape.bounds.anchors = std::min(shape.bounds.anchors, micro_batch_anchors);
  shape.chunk_tokens = chunk_tokens_for(micro_batch_tokens, job.batch_tokens);
  return shape;
}

Json ExecutionPlan::to_json() const {
  Json json = {{"precision", precision},
               {"target_ranks", layout.targets},
               {"drafter_ranks", layout.drafters},
               {"micro_batch_tokens", micro_batch_tokens},
               {"micro_batch_anchors", micro_batch_anchors}};
  if (prefix_cache_tokens) json["prefix_cache_tokens"] = *prefix_cache_tokens;
  return json;
}

ExecutionPlan ExecutionPlan::from_json(const Json& json) {
  return {.precision = json.at("precision"),
          .layout = {json.at("target_ranks"), json.at("drafter_ranks")},
          .micro_batch_tokens = json.at("micro_batch_tokens"),
          .micro_batch_anchors = json.at("micro_batch_anchors"),
          .why_layout = "as in the checkpoint",
          .prefix_cache_tokens = json.contains("prefix_cache_tokens")
                                     ? std::optional<int64_t>(json["prefix_cache_tokens"])
                                     : std::nullopt};
}

int64_t usable_bytes(const Device& device, const TrainSettings& settings) {
  return std::min(device.bytes_free(), settings.gpu_bytes.value_or(INT64_MAX) - device.bytes_in_use());
}

int64_t usable_host_bytes(const Device& device, const TrainSettings& settings, int ranks_on_host) {
  if (!device.has_own_memory()) return 0;
  if (settings.dry_run && settings.gpu_bytes) return MemoryBudget::kAnyHost;
  return std::max<int64_t>(1, free_host_memory() - ranks_on_host * kHostBytesForEachRank);
}

void refuse_what_cannot_fit(Device& device, const TrainSettings& settings, const Job& job, const MemoryBudget& budget) {
  const Attempt asked{settings, budget.ranks};
  const int64_t needed = min_bytes(device, asked, job, {{1, 1, 1}}, budget);
  if (needed > budget.bytes)
    refuse(device, asked, job, budget, needed,
           settings.has_auto_length() ? DataSettings().max_length : settings.max_length);
}

int64_t longest_that_fits(Device& device, const TrainSettings& settings, const Job& job, const MemoryBudget& budget,
                          int64_t longest) {
  constexpr int64_t kUnit = 256;
  MemoryBudget allowed = budget.without_offloading();
  int64_t anchors = kMinAnchorsWithPrefixCache;
  const auto fits = [&](int64_t length) {
    PassSizes sizes = smallest_bounds(settings, length, job.batch_tokens);
    sizes.bounds.anchors = std::min(length, settings.micro_batch_anchors.value_or(anchors));
    return min_bytes(device, {settings, budget.ranks}, job, sizes, allowed) <= budget.bytes;
  };
  // A run offloads only if it cannot do without.
  if (min_bytes(device, {settings, budget.ranks}, job, smallest_bounds(settings, kUnit, job.batch_tokens), allowed) >
      budget.bytes) {
    allowed = budget;
    if (!fits(std::min(longest, DataSettings().max_length))) anchors = kMinAnchors;
  }
  if (longest <= kUnit || fits(longest)) return longest;
  const auto lengths = std::views::iota(int64_t{2}, ceil_div(longest, kUnit));
  return kUnit * (1 + (std::ranges::partition_point(lengths, [&](int64_t units) { return fits(units * kUnit); }) -
                       lengths.begin()));
}

ExecutionPlan plan_execution(Device& device, const TrainSettings& settings, const Job& job, const MemoryBudget& budget,
                             const std::optional<ExecutionPlan>& earlier) {
  int64_t longest = 0;
  for (const std::vector<SampleView>* side : {&job.samples.train, &job.samples.held_out}) {
    for (const SampleView& sample : *side) longest = std::max(longest, std::ssize(sample.tokens));
  }
  const std::optional<int64_t> cache_tokens = wanted_prefix_cache(settings, job, longest);
  const auto earlier_suits = [&](const MemoryBudget& allowed) {
    return earlier && earlier->prefix_cache_tokens.has_value() == cache_tokens.has_value() &&
           still_suits(device, settings, job, allowed, *earlier);
  };
  int64_t min_needed = INT64_MAX;
  const auto fit = [&](const MemoryBudget& allowed) {
    return fit_layout(device, settings, job, allowed, cache_tokens, longest, min_needed);
  };
  std::optional<ExecutionPlan> execution =
      earlier_suits(budget.without_offloading()) ? earlier : fit(budget.without_offloading());
  if (!execution && budget.host_bytes > 0) {
    // What fails to fit beside that room says nothing of what the run needs.
    int64_t unused = INT64_MAX;
    execution = earlier_suits(budget) ? earlier
                                      : fit_layout(device, settings, job, with_room_for_streaming(budget, job),
                                                   cache_tokens, longest, unused);
    if (!execution) execution = fit(budget);
  }
  if (execution) return *execution;
  refuse(device, {settings, budget.ranks, earlier.has_value()}, job, budget, min_needed, longest);
}

}  // namespace draftsmith
