#include "model/target/streamed_layers.h"

#include <algorithm>

namespace draftsmith {

StreamedLayers::StreamedLayers(Device& device, const TargetConfig& config, const TargetFormats& formats,
                               const std::vector<int64_t>& indices, const TargetCheckpoint* checkpoint)
    : device_(device), config_(config), formats_(formats) {
  int64_t buffer_bytes = 0;
  int64_t unpacked_bytes = 0;
  for (const int64_t index : indices) {
    const LayerImage& image =
        layers_.emplace(index, Layer{{config, index, formats, checkpoint}, host_bytes_}).first->second.image;
    host_bytes_ += image.bytes();
    buffer_bytes = std::max(buffer_bytes, image.bytes());
    if (image.is_packed()) unpacked_bytes = std::max(unpacked_bytes, image.layer_bytes());
  }
  if (indices.empty()) return;
  for (Memory& buffer : buffers_) buffer = device.allocate(buffer_bytes);
  if (unpacked_bytes > 0) unpacked_ = device.allocate(unpacked_bytes);
}

WeightTable StreamedLayers::place(int64_t index, std::byte* memory) {
  Arena arena(memory, layers_.at(index).image.layer_bytes());
  WeightTable table;
  current_ = TargetLayer::allocate_in(config_, index, formats_, arena, table);
  return table;
}

void StreamedLayers::fill(int64_t index, const std::function<void(const WeightTable&)>& load) {
  const auto& [image, in_host] = layers_.at(index);
  std::byte* memory = (image.is_packed() ? unpacked_ : buffers_.front()).get();
  device_.await_copies();
  arriving_ = -1;
  load(image.without_packed(place(index, memory)));
  image.write(device_, memory, host_ + in_host);
}

// The copy begins after the work that is queued so far, which includes the last layer that used its buffer.
void StreamedLayers::start_copy(int64_t index) {
  if (device_.in_dry_run()) return;
  const auto& [image, in_host] = layers_.at(index);
  newest_buffer_ = 1 - newest_buffer_;
  arriving_ = index;
  device_.start_copy(buffers_.at(newest_buffer_).get(), host_ + in_host, image.bytes());
}

const TargetLayer& StreamedLayers::layer(int64_t index) {
  if (arriving_ != index) start_copy(index);
  const LayerImage& image = layers_.at(index).image;
  std::byte* arrived = buffers_.at(newest_buffer_).get();
  if (image.is_packed()) image.copy_unpacked(device_, arrived, unpacked_.get());
  device_.await_copies();
  const auto next = layers_.upper_bound(index);
  start_copy((next != layers_.end() ? next : layers_.begin())->first);
  image.unpack(device_, arrived, place(index, image.is_packed() ? unpacked_.get() : arrived));
  return current_;
}

}  // namespace draftsmith
