#include "data/batch_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/random.h"
#include "core/tensor.h"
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

  settings_.steps = ceil_div(settings.steps, settings.replay);
  plan_fresh_steps();

  const Position& first = first_epochs_.front()->end;
  replay_ = {fresh_steps_, settings.replay, std::min(settings.replay_window, first.tokens) * first.step / first.tokens};
  steps_ = settings.steps > 0 ? settings.steps : fresh_steps_ * settings.replay;
  tokens_ = std::llround(static_cast<double>(fresh_tokens_) *
                         (static_cast<double>(steps_) / static_cast<double>(fresh_steps_)));
}

void BatchPlan::plan_fresh_steps() {
  // These bound the time and memory that planning takes, however long the run is.
  constexpr int64_t kMinPlannedEpochs = 16;
  constexpr int64_t kMaxPlannedSamples = 500'000;
  Position end;
  const auto is_complete = [&] {
    return settings_.steps > 0 ? end.step >= settings_.steps : end.epoch >= settings_.epochs;
  };
  while (!is_complete() && (end.epoch < kMinPlannedEpochs || end.epoch * std::ssize(samples_) < kMaxPlannedSamples)) {
    const Epoch& epoch = *first_epochs_.emplace_back(pack_epoch(end));
    for (const Step& step : epoch.steps) {
      bounds_.include(micro_batcher_.bounds_of(step.micro_batches));
      int64_t tokens = 0;
      for (const MicroBatchSamples& micro_batch : step.micro_batches) {
        const BatchBounds size = bounds_of(micro_batch.samples);
        bounds_.include(size);
        tokens += size.rows;
      }
      most_tokens_in_step_ = std::max(most_tokens_in_step_, tokens);
    }
    end = epoch.end;
  }
  fresh_steps_ = end.step;
  fresh_tokens_ = end.tokens;
  if (is_complete()) return;
  fresh_steps_ = settings_.steps > 0 ? settings_.steps : end.step * settings_.epochs / end.epoch;
  fresh_tokens_ =
      std::llround(static_cast<double>(end.tokens) * static_cast<double>(fresh_steps_) / static_cast<double>(end.step));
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

std::shared_ptr<const BatchPlan::Step> BatchPlan::fresh_step_at(int64_t step) const {
  DS_CHECK(step >= 0 && step < fresh_steps_);
  const auto find_in = [&](const auto& epochs) {
    const auto& epoch = *std::ranges::upper_bound(epochs, step, {}, [](const auto& one) { return one->end.step; });
    return std::shared_ptr<const Step>(epoch, &epoch->steps[step - epoch->start.step]);
  };
  if (step < first_epochs_.back()->end.step) return find_in(first_epochs_);

  // The loop, and the threads that read ahead of it, are never more than a few steps apart, and replay looks back one
  // epoch.
  constexpr size_t kKeptEpochs = 8;
  const std::scoped_lock lock(mutex_);
  if (recent_epochs_.empty() || step < recent_epochs_.front()->start.step) recent_epochs_ = {first_epochs_.back()};
  while (step >= recent_epochs_.back()->end.step) {
    recent_epochs_.push_back(pack_epoch(recent_epochs_.back()->end));
    if (recent_epochs_.size() > kKeptEpochs) recent_epochs_.pop_front();
  }
  return find_in(recent_epochs_);
}

int64_t BatchPlan::tokens_before(int64_t step) const {
  if (step >= steps_) return tokens_;
  int64_t tokens = 0;
  for (int64_t number = 0; number < settings_.replay; ++number) {
    const int64_t count = replay_.count_before(step, number);
    tokens += count < fresh_steps_ ? fresh_step_at(count)->tokens_before : fresh_tokens_;
  }
  return tokens;
}

std::vector<Batch> BatchPlan::micro_batches(int64_t step) const {
  const ReplayOrder::Use use = replay_.at(step);
  std::vector<Batch> batches = batches_of(step, step_at(step)->micro_batches);
  for (int64_t index = 0; Batch& batch : batches)
    batch.replay = {{use.fresh_step, index++}, use.number == 0, use.number + 1 == settings_.replay};
  return batches;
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
  const int64_t use =
      settings_.source_weights.empty() ? epoch_of(step) * settings_.replay + replay_.at(step).number : step;
  return micro_batcher_.build(micro_batches, [&](Batch& batch, int64_t index) {
    const uint64_t anchor_key = random_key(settings_.seed, RandomStream::kAnchors, use, index);
    batch.add(samples_[index], draw_anchors(samples_[index], settings_.anchor_rate, anchor_key),
              random_key(settings_.seed, RandomStream::kNoise, use, index));
  });
}

}  // namespace draftsmith
