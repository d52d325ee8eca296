#include "features/stored_features.h"

#include "core/stopwatch.h"
#include "ops/quantise.h"

namespace draftsmith {

void StoredFeatures::open(const std::filesystem::path& folder, const FeatureManifest& manifest,
                          std::span<const SampleView> all, int64_t max_rows) {
  all_ = all;
  files_ = FeatureFiles::open(folder, manifest, all);
  needs_final_norm_ = manifest.is_from_vllm && manifest.final_states;
  buffer_bytes_ = shape_.bytes(max_rows);
  spare_ = device_.allocate_pinned(buffer_bytes_);
}

FeatureBytes StoredFeatures::read(const std::vector<int64_t>& samples, std::byte* memory) const {
  int64_t tokens = 0;
  for (const int64_t sample : samples) tokens += std::ssize(all_[sample].tokens);
  DS_CHECK(shape_.bytes(tokens) <= buffer_bytes_);
  const FeatureBytes whole = FeatureBytes::in(memory, shape_, tokens);
  FeatureBytes rest = whole;
  for (const int64_t sample : samples) files_->read(sample, rest.take(shape_, std::ssize(all_[sample].tokens)));
  return whole;
}

void StoredFeatures::read_ahead(const BatchPlan& plan, int64_t first_step, const Communicator& comm) {
  plan_ = &plan;
  comm_ = &comm;
  next_step_ = first_step;
  for (size_t count = 0; count < kReadsAhead; ++count) start_next_read(device_.allocate_pinned(buffer_bytes_));
}

void StoredFeatures::start_next_read(Memory memory) {
  for (; next_step_ < plan_->steps(); ++next_step_, next_micro_batch_ = 0) {
    while (next_micro_batch_ < plan_->micro_batch_samples_of(next_step_).size()) {
      const MicroBatchSamples next = plan_->micro_batch_samples_of(next_step_)[next_micro_batch_++];
      if (!comm_->owns_shard(next.data_shard)) continue;
      Read& started = ahead_.emplace_back(Read{.memory = std::move(memory)});
      for (const int64_t index : next.samples) started.samples.push_back(plan_->samples()[index].number);
      started.done = std::async(std::launch::async, &StoredFeatures::read, this, started.samples, started.memory.get());
      return;
    }
  }
}

void StoredFeatures::upload(const FeatureBytes& bytes, const Tensor& features) {
  Arena& arena = device_.arena();
  const Arena::Scope scope(arena);
  const Tensor states = features.reshaped(features.rows * shape_.states, shape_.hidden);
  const Tensor stored = shape_.dtype == states.dtype ? states : arena.alloc(shape_.dtype, states.rows, states.cols);
  if (!device_.in_dry_run()) {
    device_.upload(bytes.values, stored);
    if (shape_.has_scales()) device_.upload(bytes.scales, ops::scales_of(stored));
  }
  if (stored.data != states.data) device_.run(ops::Convert{.x = stored, .out = states});
  if (!needs_final_norm_) return;
  const Tensor last = features.col_range(features.cols - shape_.hidden, shape_.hidden);
  target_.final_norm(last, last);
}

void StoredFeatures::compute_features(const Batch& batch, const Tensor& features) {
  if (device_.in_dry_run()) return upload({}, features);
  if (ahead_.empty() || ahead_.front().samples != batch.samples)
    return upload(read(batch.samples, spare_.get()), features);
  Read next = std::move(ahead_.front());
  ahead_.pop_front();
  // Time counts as waiting for the disk only once the device has run out of work.
  if (next.done.wait_for(std::chrono::seconds(0)) != std::future_status::ready) device_.record()->wait();
  const Stopwatch waiting;
  const FeatureBytes bytes = next.done.get();
  seconds_waited_ += waiting.seconds();
  upload(bytes, features);
  start_next_read(std::move(next.memory));
}

}  // namespace draftsmith
