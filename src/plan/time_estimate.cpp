#include "plan/time_estimate.h"

#include <algorithm>

namespace draftsmith {
namespace {

// The next three constants were chosen so that the estimate matches the measured steps in docs/performance.md.
// The memory-bound kernels between the matmuls move this many bytes for each byte of the matmuls' activations.
constexpr double kTrafficPerByte = 2.5;
constexpr double kUpdateBytesPerWeight = 32;
// The drafter's attention, forward and backward, takes as long as this many forward passes at the full matmul rate.
constexpr double kAttentionForwardsPerStep = 5;
// Each further pass of the drafter over a micro-batch reads its weights and adds to their gradients again.
constexpr double kPassBytesPerWeight = 16;
// Validation has no backward pass, which is two thirds of the layers' work and half of the LM head's.
constexpr double kForwardShare = 0.4;
constexpr int64_t kCountedRows = 1024;
constexpr int64_t kCountedAnchors = 128;

}  // namespace

TimeEstimate::TimeEstimate(Device& device, const RunShape& shape, const DeviceRates& rates)
    : layout_(shape.layout), drafter_(shape.drafter), anchors_per_pass_(shape.bounds.anchors) {
  RunShape alone = shape;
  alone.layout = {};
  alone.bounds = {};
  alone.replay_pool = {};
  alone.offload = {};
  const auto seconds_of = [&](const std::function<void(RankState&)>& work) {
    Communicator comm(device);
    const Device::Needs needs = device.measure([&] {
      RankState state(device, alone, comm, &comm, 0, [](const std::string&) {});
      work(state);
    });
    const double bytes = needs.activations * static_cast<double>(size_of(shape.precision.activations));
    return (needs.flops - needs.fp8_flops) / rates.flops + needs.fp8_flops / rates.fp8_flops +
           kTrafficPerByte * bytes / rates.bytes;
  };
  alone.bounds.anchors = 2 * kCountedAnchors;
  const Batch fewer = largest_batch({kCountedRows, 1, kCountedAnchors}, drafter_.tokens_per_pass());
  const Batch more = largest_batch({kCountedRows, 1, 2 * kCountedAnchors}, drafter_.tokens_per_pass());
  const double of_target = seconds_of([&](RankState& state) {
    state.features().compute_features(
        fewer, device.arena().alloc(shape.precision.activations, fewer.rows(), state.features().feature_width()));
  });
  const double of_fewer = seconds_of([&](RankState& state) { state.trainer.value().compute_gradients({&fewer, 1}); });
  const double of_more = seconds_of([&](RankState& state) { state.trainer.value().compute_gradients({&more, 1}); });
  per_target_token_ = of_target / kCountedRows;
  per_anchor_ = (of_more - of_fewer) / kCountedAnchors;
  per_context_token_ = (2 * of_fewer - of_more - of_target) / kCountedRows;
  per_further_pass_ = kPassBytesPerWeight * static_cast<double>(DrafterWeights::sizes(drafter_).total()) / rates.bytes;
  update_ = seconds_of([](RankState& state) { state.trainer.value().optimizer().dry_run_update(); }) +
            kUpdateBytesPerWeight * static_cast<double>(DrafterWeights::sizes(drafter_).total()) / rates.bytes;

  // For each key, QKᵀ and PV each take two FLOPs in every dimension of the query.
  for (const LayerSpec& layer : std::span(shape.target.layers).first(shape.target_layers())) {
    if (const auto* attention = std::get_if<AttentionSpec>(&layer.mixer))
      per_target_key_[attention->window > 0 ? attention->window : INT32_MAX] +=
          4 * static_cast<double>(attention->shape.q_width()) / rates.flops;
  }
  per_drafter_key_ = kAttentionForwardsPerStep * 4 *
                     static_cast<double>(drafter_.attention.q_width() * drafter_.block_size) / rates.flops;
}

double TimeEstimate::target_seconds(std::span<const Batch> batches) const {
  double rows = 0;
  double of_attention = 0;
  for (const Batch& batch : batches) {
    rows += static_cast<double>(batch.rows());
    for (const auto& [window, per_key] : per_target_key_) {
      for (const int32_t position : batch.positions)
        of_attention += per_key * static_cast<double>(std::min<int64_t>(position + 1, window));
    }
  }
  return static_cast<double>(target_tokens(batches)) * (per_target_token_ + of_attention / std::max(rows, 1.0));
}

double TimeEstimate::drafter_seconds(std::span<const Batch> batches) const {
  double seconds = 0;
  for (const Batch& batch : batches) {
    const auto passes =
        static_cast<double>(anchors_per_pass_ > 0 ? ceil_div(std::ssize(batch.anchors), anchors_per_pass_) : 1);
    seconds +=
        passes * per_context_token_ * static_cast<double>(batch.rows()) + std::max(0.0, passes - 1) * per_further_pass_;
    for (const int32_t anchor : batch.anchors) {
      int64_t keys = 0;
      for (const DrafterLayerType type : drafter_.layers)
        keys += std::min<int64_t>(batch.positions[anchor], type.sliding ? drafter_.window : INT32_MAX);
      seconds += per_anchor_ + per_drafter_key_ * static_cast<double>(keys);
    }
  }
  return seconds;
}

double TimeEstimate::on_all_ranks(double target, double drafter) const {
  target /= layout_.ranks_with_target();
  drafter /= layout_.drafters;
  return layout_.is_split() ? std::max(target, drafter) : target + drafter;
}

double TimeEstimate::run_seconds(const BatchSchedule& schedule, double uses_per_pass) const {
  constexpr int64_t kSampledSteps = 48;
  const BatchPlan& plan = schedule.plan();
  double target = 0;
  double drafter = 0;
  double fresh_tokens = 0;
  double tokens = 0;
  // An epoch's order is random, so its first steps stand for the rest.
  for (int64_t step = 0; step < std::min(plan.steps(), kSampledSteps); ++step) {
    const std::vector<Batch> batches = plan.micro_batches(step);
    const auto in_step = static_cast<double>(plan.tokens_before(step + 1) - plan.tokens_before(step));
    target += target_seconds(batches);
    drafter += drafter_seconds(batches);
    fresh_tokens += target_tokens(batches) > 0 ? in_step : 0;
    tokens += in_step;
  }
  const auto all_tokens = static_cast<double>(plan.tokens());
  const double steps = on_all_ranks(target / std::max(fresh_tokens, 1.0) * all_tokens / uses_per_pass,
                                    drafter / tokens * all_tokens + update_ * static_cast<double>(plan.steps()));
  const std::vector<Batch>& held_out = schedule.held_out();
  return steps + static_cast<double>(schedule.evaluations()) *
                     on_all_ranks(target_seconds(held_out), kForwardShare * drafter_seconds(held_out));
}

}  // namespace draftsmith
