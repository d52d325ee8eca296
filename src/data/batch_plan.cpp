#include "data/batch_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/random.h"
#include "data/anchors.h"

namespace draftsmith {

BatchPlan::BatchPlan(std::span<const SampleView> samples, const Settings& settings)
    : samples_(samples),
      settings_(settings),
      sessions_(samples, settings.whole_sessions, settings.batch_tokens),
      order_(samples, sessions_, settings.source_weights, settings.seed),
      common_(MicroBatcher::common_prefixes(samples, sessions_, settings.prefix_cache_tokens)),
      micro_batcher_(samples, sessions_, common_,
                     {settings.micro_batch_tokens, settings.data_shards, settings.prefix_cache_tokens}) {
  DS_CHECK(!samples.empty());
  anchors_.reserve(samples.size());
  for (const SampleView& sample : samples) anchors_.push_back(anchor_count(sample, settings.anchor_rate));

  // These bound the time and memory that planning takes, however long the run is.
  constexpr int64_t kMinPlannedEpochs = 16;
  constexpr int64_t kMaxPlannedSamples = 500'000;
  Position end;
  const auto is_complete = [&] {
    return settings.steps > 0 ? end.step >= settings.steps : end.epoch >= settings.epochs;
  };
  while (!is_complete() && (end.epoch < kMinPlannedEpochs || end.epoch * std::ssize(samples) < kMaxPlannedSamples)) {
    const Epoch& epoch = *first_epochs_.emplace_back(pack_epoch(end));
    for (const Step& step : epoch.steps) {
      bounds_.include(micro_batcher_.bounds_of(step.micro_batches));
      for (const MicroBatchSamples& micro_batch : step.micro_batches) bounds_.include(bounds_of(micro_batch.samples));
    }
    end = epoch.end;
  }
  steps_ = end.step;
  tokens_ = end.tokens;
  if (is_complete()) return;
  steps_ = settings.steps > 0 ? settings.steps : end.step * settings.epochs / end.epoch;
  tokens_ = std::llround(static_cast<double>(end.tokens) * static_cast<double>(steps_) / static_cast<double>(end.step));
  bounds_.include(bounds_of_any_packing());
}

std::shared_ptr<const BatchPlan::Epoch> BatchPlan::pack_epoch(const Position& start) const {
  const auto drafter_cost = [&](int64_t index) { return kTokensPerBlock * anchors_[index]; };
  auto epoch = std::make_shared<Epoch>(Epoch{start, {start.epoch + 1, start.step, start.tokens}});
  Position& end = epoch->end;
  for (StepPacker packer(sessions_.tokens(), order_.of_epoch(start.epoch), settings_.batch_tokens);
       !packer.done() && (settings_.steps == 0 || end.step < settings_.steps); ++end.step) {
    const Step& step = epoch->steps.emplace_back(
        Step{start.epoch, end.tokens, micro_batcher_.divide(packer.take_step(), drafter_cost)});
    for (const MicroBatchSamples& micro_batch : step.micro_batches) end.tokens += bounds_of(micro_batch.samples).rows;
  }
  return epoch;
}

BatchBounds BatchPlan::bounds_of(const SampleIndices& micro_batch) const {
  BatchBounds size{.documents = std::ssize(micro_batch)};
  for (const int64_t index : micro_batch) {
    size.rows += std::ssize(samples_[index].tokens);
    size.anchors += anchors_[index];
  }
  return size;
}

// A micro-batch is one sample, or several within the capacity. Filling it with the shortest samples bounds its
// documents, and filling it with those richest in anchors, one sample past the capacity, bounds its anchors.
BatchBounds BatchPlan::bounds_of_any_packing() const {
  if (settings_.prefix_cache_tokens > 0 || !settings_.source_weights.empty()) {
    BatchBounds bounds = micro_batcher_.loosest_bounds();
    bounds.anchors = bounds.documents + std::llround(settings_.anchor_rate * static_cast<double>(bounds.rows));
    return bounds;
  }
  const int64_t capacity = std::min(settings_.micro_batch_tokens, settings_.batch_tokens);
  const auto length = [&](int64_t index) { return std::ssize(samples_[index].tokens); };
  const auto fill_by = [&](const auto& rank) {
    SampleIndices order(samples_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, rank);
    size_t count = 0;
    for (int64_t rows = 0; rows < capacity && count < order.size();) rows += length(order[count++]);
    order.resize(count);
    return bounds_of(order);
  };
  const BatchBounds shortest = fill_by(length);
  const BatchBounds richest = fill_by(
      [&](int64_t index) { return -static_cast<double>(anchors_[index]) / static_cast<double>(length(index)); });
  return {std::min(capacity, shortest.rows), shortest.documents, richest.anchors};
}

std::shared_ptr<const BatchPlan::Step> BatchPlan::step_at(int64_t step) const {
  DS_CHECK(step >= 0 && step < steps_);
  const auto find_in = [&](const auto& epochs) {
    const auto& epoch = *std::ranges::upper_bound(epochs, step, {}, [](const auto& one) { return one->end.step; });
    return std::shared_ptr<const Step>(epoch, &epoch->steps[step - epoch->start.step]);
  };
  if (step < first_epochs_.back()->end.step) return find_in(first_epochs_);

  // The loop, and the threads that read ahead of it, are never more than a few steps apart.
  constexpr size_t kKeptEpochs = 8;
  const std::scoped_lock lock(mutex_);
  if (recent_epochs_.empty() || step < recent_epochs_.front()->start.step) recent_epochs_ = {first_epochs_.back()};
  while (step >= recent_epochs_.back()->end.step) {
    recent_epochs_.push_back(pack_epoch(recent_epochs_.back()->end));
    if (recent_epochs_.size() > kKeptEpochs) recent_epochs_.pop_front();
  }
  return find_in(recent_epochs_);
}

SampleIndices BatchPlan::samples_of(int64_t step) const {
  SampleIndices all;
  for (const MicroBatchSamples& micro_batch : micro_batch_samples_of(step))
    std::ranges::copy(micro_batch.samples, std::back_inserter(all));
  std::ranges::sort(all);
  return all;
}

std::vector<Batch> BatchPlan::batches_of(int64_t step, std::span<const MicroBatchSamples> micro_batches) const {
  // With weights, an epoch may take a sample several times, and each use needs its own anchors.
  const int64_t use = settings_.source_weights.empty() ? epoch_of(step) : step;
  return micro_batcher_.build(micro_batches, [&](Batch& batch, int64_t index) {
    const uint64_t anchor_key = random_key(settings_.seed, RandomStream::kAnchors, use, index);
    batch.add(samples_[index], draw_anchors(samples_[index], settings_.anchor_rate, anchor_key),
              random_key(settings_.seed, RandomStream::kNoise, use, index));
  });
}

}  // namespace draftsmith
