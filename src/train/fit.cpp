#include "train/fit.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "train/memory_plan.h"
#include "train/remedies.h"

namespace draftsmith {
namespace {

// Below these, passes are too small to keep a device busy.
constexpr int64_t kFewestTokens = 256;
constexpr int64_t kFewestAnchors = 32;

std::vector<Precision> precisions_to_try(const Device& device, const TrainSettings& settings,
                                         const TargetConfig& target) {
  std::vector<Precision> precisions{Precision::choose(settings.machine.precision, device, target)};
  const Precision smallest = Precision::smallest(device, target);
  if (settings.machine.precision == "auto" && device.is_gpu() && smallest.name != precisions[0].name)
    precisions.push_back(smallest);
  return precisions;
}

// Data parallelism first, since it leaves no rank waiting for another kind. Then the splits, the best balanced first.
std::vector<Layout> layouts_to_try(const TrainSettings& settings, const Job& job, int ranks) {
  if (const std::optional<Layout> chosen = Layout::parse(settings.layout, ranks)) return {*chosen};
  if (job.features) return {{.drafters = ranks}};
  // Multiplications a token: a slot goes through the drafter three times and through the head twice.
  Stack counted = Stack::counting();
  TargetWeights::lay_out(job.target, job.drafter.taps.back() + 1, {.fp8_target = true}, "", counted);
  const int64_t head = job.target.vocabulary * job.target.hidden;
  const auto of_target = static_cast<double>(counted.peak() - head * (job.target.tied_head ? 2 : 4));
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

// The smallest batches that the settings allow, where the longest sample has `longest` tokens.
BatchBounds smallest_bounds(const TrainSettings& settings, int64_t longest, int64_t batch_tokens) {
  const int64_t tokens = std::min(batch_tokens, settings.micro_batch_tokens.value_or(kFewestTokens));
  const int64_t rows = std::max(std::min(longest, settings.max_length), tokens);
  return {.rows = rows,
          .documents = ceil_div(rows, 32),
          .anchors = std::min(rows, settings.micro_batch_anchors.value_or(kFewestAnchors))};
}

int64_t bytes_for(Device& device, const TrainSettings& settings, const Job& job, const Precision& precision,
                  Layout layout, const BatchBounds& bounds) {
  RunShape shape = RunShape::of(settings, job, precision, layout, bounds);
  // A remedy may be fewer layers.
  if (settings.drafter.layers.value_or(job.drafter.layers.size()) != std::ssize(job.drafter.layers))
    shape.drafter = DrafterConfig::for_target(job.target, settings.drafter);
  return most_bytes(plan_memory(device, shape));
}

int64_t least_bytes(Device& device, const TrainSettings& settings, const Job& job, int ranks,
                    const BatchBounds& bounds) {
  std::vector<Layout> layouts{Layout::parse(settings.layout, ranks).value_or(Layout{.drafters = ranks})};
  if (settings.layout == "auto" && ranks > 1 && !job.features) layouts.push_back({1, ranks - 1});
  int64_t least = INT64_MAX;
  for (const Precision& precision : precisions_to_try(device, settings, job.target)) {
    for (const Layout layout : layouts)
      least = std::min(least, bytes_for(device, settings, job, precision, layout, bounds));
  }
  return least;
}

[[noreturn]] void refuse(Device& device, const TrainSettings& settings, const Job& job, const Room& room,
                         int64_t needed, int64_t longest) {
  const int64_t batch_tokens = job.batch_tokens > 0 ? job.batch_tokens : settings.batch_tokens.value_or(INT32_MAX);
  const auto fits = [&](const Attempt& attempt) {
    return least_bytes(device, attempt.settings, job, attempt.ranks,
                       smallest_bounds(attempt.settings, longest, batch_tokens)) <= room.bytes;
  };
  throw UserError(device.description(),
                  std::format("this run needs at least {}, and {} is free", format_bytes(static_cast<double>(needed)),
                              format_bytes(static_cast<double>(std::max<int64_t>(room.bytes, 0)))),
                  describe_remedies({settings, room.ranks}, device, job, fits));
}

// Lowers the tokens of a pass as far as the longest sample, and then its anchors. `least` is the least that was tried.
std::optional<Fit> fit_batches(Device& device, const TrainSettings& settings, const Job& job, const Room& room, Fit fit,
                               int64_t longest, int64_t& least) {
  fit.micro_batch_tokens = settings.micro_batch_tokens.value_or(
      std::min<int64_t>(job.batch_tokens, device.is_gpu() ? kUsualPassTokens : 2048));
  const int64_t fewest_tokens = std::max(longest, kFewestTokens);
  for (;; fit.micro_batch_tokens = std::max(fit.micro_batch_tokens / 2, fewest_tokens)) {
    const Schedule schedule(settings, job, fit.micro_batch_tokens, fit.layout.lanes());
    const bool tokens_are_final = settings.micro_batch_tokens || fit.micro_batch_tokens <= fewest_tokens;
    const int64_t anchors = schedule.bounds().anchors;
    for (int64_t passes = 1;; passes += ceil_div(passes, 4)) {
      fit.micro_batch_anchors =
          settings.micro_batch_anchors.value_or(std::max(ceil_div(anchors, passes), std::min(anchors, kFewestAnchors)));
      const int64_t bytes = most_bytes(plan_memory(device, fit.shape(device, settings, job, schedule)));
      if (bytes <= room.bytes) return fit;
      least = std::min(least, bytes);
      if (!tokens_are_final) break;
      if (settings.micro_batch_anchors || fit.micro_batch_anchors <= kFewestAnchors) return {};
    }
  }
}

bool still_suits(Device& device, const TrainSettings& settings, const Job& job, const Room& room, const Fit& fit) {
  if (fit.precision != settings.machine.precision || fit.layout.ranks() != room.ranks ||
      (settings.layout != "auto" && settings.layout != fit.layout.name()) ||
      settings.micro_batch_tokens.value_or(fit.micro_batch_tokens) != fit.micro_batch_tokens ||
      settings.micro_batch_anchors.value_or(fit.micro_batch_anchors) != fit.micro_batch_anchors) {
    return false;
  }
  const Schedule schedule(settings, job, fit.micro_batch_tokens, fit.layout.lanes());
  return most_bytes(plan_memory(device, fit.shape(device, settings, job, schedule))) <= room.bytes;
}

}  // namespace

RunShape Fit::shape(const Device& device, const TrainSettings& settings, const Job& job,
                    const Schedule& schedule) const {
  RunShape shape =
      RunShape::of(settings, job, Precision::choose(precision, device, job.target), layout, schedule.bounds());
  shape.bounds.anchors = std::min(shape.bounds.anchors, micro_batch_anchors);
  return shape;
}

Json Fit::to_json() const {
  return {{"precision", precision},
          {"target_ranks", layout.targets},
          {"drafter_ranks", layout.drafters},
          {"micro_batch_tokens", micro_batch_tokens},
          {"micro_batch_anchors", micro_batch_anchors}};
}

Fit Fit::from_json(const Json& json) {
  return {.precision = json.at("precision"),
          .layout = {json.at("target_ranks"), json.at("drafter_ranks")},
          .micro_batch_tokens = json.at("micro_batch_tokens"),
          .micro_batch_anchors = json.at("micro_batch_anchors"),
          .why_layout = "as in the checkpoint"};
}

int64_t usable_bytes(const Device& device, const TrainSettings& settings) {
  return std::min(device.bytes_free(), settings.gpu_bytes.value_or(INT64_MAX) - device.bytes_in_use());
}

void refuse_what_cannot_fit(Device& device, const TrainSettings& settings, const Job& job, const Room& room) {
  const int64_t needed = least_bytes(device, settings, job, room.ranks, {1, 1, 1});
  if (needed > room.bytes) refuse(device, settings, job, room, needed, settings.max_length);
}

Fit fit_to_machine(Device& device, const TrainSettings& settings, const Job& job, const Room& room,
                   const std::optional<Fit>& earlier) {
  if (earlier && still_suits(device, settings, job, room, *earlier)) return *earlier;
  int64_t longest = 0;
  for (const std::vector<SampleView>* side : {&job.samples.train, &job.samples.held_out}) {
    for (const SampleView& sample : *side) longest = std::max(longest, std::ssize(sample.tokens));
  }
  int64_t least = INT64_MAX;
  for (const Layout layout : layouts_to_try(settings, job, room.ranks)) {
    const std::string why = settings.layout != "auto" ? "as asked"
                            : job.features            ? "since the features are stored"
                            : layout.is_split()       ? std::format("since both models together need {} a rank",
                                                                    format_bytes(static_cast<double>(least)))
                                                      : "since both models fit on each rank";
    for (const Precision& precision : precisions_to_try(device, settings, job.target)) {
      // Making a schedule takes seconds on a large data set, so first see whether any could do.
      if (const int64_t bytes = bytes_for(device, settings, job, precision, layout, {1, 1, 1}); bytes > room.bytes) {
        least = std::min(least, bytes);
        continue;
      }
      const Fit start{.precision = std::string(precision.name), .layout = layout, .why_layout = why};
      if (const std::optional<Fit> fit = fit_batches(device, settings, job, room, start, longest, least)) return *fit;
    }
  }
  refuse(device, settings, job, room, least, longest);
}

}  // namespace draftsmith
