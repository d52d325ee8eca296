#include "model/target/layer_image.h"

#include "core/threads.h"

namespace draftsmith {
namespace {

Tensor values_of(const WeightPart& part) { return part.quantised ? part.quantised.data : part.destination; }

// Returns null unless the part can be unpacked on the device, from fewer bytes than it has there.
std::shared_ptr<const CodedWeight> open_if_packed(const WeightPart& part, DType activations,
                                                  const TargetCheckpoint& checkpoint) {
  const Tensor values = values_of(part);
  if (part.shape.size() != 2 || values.cols != part.shape[1] || values.cols % 8 != 0 ||
      (!part.quantised && values.dtype != activations) || part.added != 0 || part.factor != 1)
    return nullptr;
  auto stored = std::dynamic_pointer_cast<const CodedWeight>(checkpoint.open_unedited(part));
  Arena counted = Arena::counting();
  if (stored) stored->allocate(values.rows, counted);
  return counted.peak() < values.bytes() ? stored : nullptr;
}

}  // namespace

ops::CodedRows LayerImage::Packed::in(std::byte* image) const {
  Arena memory(image + in_image, INT64_MAX);
  return stored->allocate(rows, memory);
}

LayerImage::LayerImage(const TargetConfig& config, int64_t index, const TargetFormats& formats,
                       const TargetCheckpoint* checkpoint) {
  Arena layer = Arena::counting();
  const std::byte* start = layer.alloc(DType::kF32, 0, 0).data;
  WeightTable table;
  TargetLayer::allocate_in(config, index, formats, layer, table);
  layer_bytes_ = layer.peak();

  Arena image = Arena::counting();
  std::map<int64_t, int64_t> packed_ranges{{layer_bytes_, layer_bytes_}};
  for (size_t at = 0; checkpoint != nullptr && at < table.size(); ++at) {
    const std::shared_ptr<const CodedWeight> stored = open_if_packed(table[at], formats.activations, *checkpoint);
    if (!stored) continue;
    const Tensor values = values_of(table[at]);
    packed_[at] = {stored, table[at].first_element / values.cols, values.rows, image.used()};
    stored->allocate(values.rows, image);
    packed_ranges[values.data - start] = values.data - start + values.bytes();
  }
  for (int64_t done = 0; const auto& [first, end] : packed_ranges) {
    if (first > done) copied_.push_back({done, image.used(), first - done});
    image.alloc(DType::kI32, 1, (first - done) / 4);
    done = end;
  }
  bytes_ = image.peak();
}

WeightTable LayerImage::without_packed(const WeightTable& table) const {
  WeightTable others;
  for (size_t at = 0; at < table.size(); ++at) {
    if (!packed_.contains(at)) others.push_back(table[at]);
  }
  return others;
}

void LayerImage::write(Device& device, std::byte* layer, std::byte* image) const {
  constexpr size_t kReaders = 8;
  for (const auto& [in_layer, in_image, bytes] : copied_)
    device.download({layer + in_layer, DType::kI32, 1, bytes / 4, bytes / 4}, std::span(image + in_image, bytes));
  std::atomic<bool> has_failed = false;
  run_on_threads(std::min(kReaders, packed_.size()), has_failed, [&](size_t reader) {
    for (size_t number = 0; const auto& [at, packed] : packed_) {
      if (number++ % kReaders == reader) packed.stored->read_rows(packed.first_row, packed.in(image));
    }
  });
}

void LayerImage::copy_unpacked(Device& device, const std::byte* image, std::byte* layer) const {
  for (const auto& [in_layer, in_image, bytes] : copied_) device.start_copy(layer + in_layer, image + in_image, bytes);
}

void LayerImage::unpack(Device& device, std::byte* image, const WeightTable& table) const {
  for (const auto& [at, packed] : packed_) {
    const Arena::Scope scope(device.arena());
    const ops::Weight& quantised = table[at].quantised;
    const Tensor values =
        quantised ? device.arena().alloc(DType::kBF16, quantised.rows, quantised.cols) : table[at].destination;
    device.run(ops::Unpack{packed.in(image), values});
    if (quantised) quantised.format->quantise(device, values, quantised);
  }
}

}  // namespace draftsmith
