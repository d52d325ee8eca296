#include "features/replay_pool.h"
#include <numeric>
#include "ops/rows.h"

namespace draftsmith {

ReplayPool::ReplayPool(Device& device, FeatureSource& target, DType dtype, const Size& size)
    : device_(device), target_(target) {
  const int64_t width = target.feature_width();
  rows_ = device.allocate_vector(dtype, size.rows * width, memory_, size.on_host).reshaped(size.rows, width);
  if (device.in_dry_run()) return;
  free_rows_.resize(size.rows);
  std::iota(free_rows_.rbegin(), free_rows_.rend(), 0);
}

void ReplayPool::expect(std::span<const Batch* const> batches) {
  std::vector<const Batch*> to_compute(batches.begin(), batches.end());
  std::erase_if(to_compute,
                [&](const Batch* batch) { return !batch->replay.is_first && held_.contains(batch->replay.id); });
  target_.expect(to_compute);
}

void ReplayPool::compute_features(const Batch& batch, const Tensor& features) {
  const Arena::Scope scope(device_.arena());
  const Batch::Replay& replay = batch.replay;
  if (const auto held = replay.is_first ? held_.end() : held_.find(replay.id); held != held_.end()) {
    device_.run(ops::GatherRows{rows_, device_.upload_async(held->second, DType::kI32), features});
    if (!replay.is_last) return;
    free_rows_.insert(free_rows_.end(), held->second.rbegin(), held->second.rend());
    held_.erase(held);
    return;
  }
  target_.compute_features(batch, features);
  if (!replay.is_first) missed_tokens_ += batch.rows();
  if (replay.is_last || std::ssize(free_rows_) < batch.rows()) return;
  std::vector<int32_t>& rows = held_[replay.id];
  rows.assign(free_rows_.rbegin(), free_rows_.rbegin() + batch.rows());
  free_rows_.resize(free_rows_.size() - rows.size());
  device_.run(ops::ScatterRows{features, device_.upload_async(rows, DType::kI32), rows_});
}

}  // namespace draftsmith
