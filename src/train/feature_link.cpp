#include "train/feature_link.h"

namespace draftsmith {

FeatureSender::FeatureSender(Device& device, FeatureSource& target, Group& everyone, Layout layout, int64_t most_rows,
                             int64_t width)
    : target_(target), everyone_(everyone), layout_(layout) {
  for (Slot& slot : queue_)
    slot.features =
        device.allocate_vector(target.embedding().dtype, most_rows * width, slot.memory).reshaped(most_rows, width);
}

void FeatureSender::send(std::span<const Batch> batches) {
  for (const Batch& batch : batches) {
    if (layout_.target_of(batch.lane) != everyone_.rank()) continue;
    Slot& slot = queue_[sent_++ % kQueueLength];
    everyone_.await(std::move(slot.transfer));
    const Tensor features = slot.features.row_range(0, batch.rows());
    target_.compute_features(batch, features);
    slot.transfer = everyone_.start({Exchange::Kind::kSendTo, features, layout_.drafter_of(batch.lane)});
  }
}

void FeatureSender::drain() {
  for (Slot& slot : queue_) everyone_.await(std::move(slot.transfer));
}

}  // namespace draftsmith
