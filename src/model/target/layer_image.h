#pragma once

#include "model/formats/coded_weight.h"
#include "model/target/checkpoint.h"
#include "model/target/weights.h"

namespace draftsmith {

// Describes one layer's image: its weights as they lie in the host's memory and cross the link. That is a copy of the
// layer's memory on the device, except that matrices which the checkpoint stores packed stay packed.
class LayerImage {
 public:
  // Without a checkpoint, nothing is packed.
  LayerImage(const TargetConfig& config, int64_t index, const TargetFormats& formats,
             const TargetCheckpoint* checkpoint);

  int64_t bytes() const { return bytes_; }
  int64_t layer_bytes() const { return layer_bytes_; }
  bool is_packed() const { return !packed_.empty(); }

  // In the rest, `layer` is the layer's memory on the device, and `table` lists its weights there.
  WeightTable without_packed(const WeightTable& table) const;
  // Fills `image`, in the host's memory, from the checkpoint and from a layer that has the other weights.
  void write(Device& device, std::byte* layer, std::byte* image) const;
  // These two steps rebuild the layer from an image on the device. The first uses the device's stream for copies.
  void copy_unpacked(Device& device, const std::byte* image, std::byte* layer) const;
  void unpack(Device& device, std::byte* image, const WeightTable& table) const;

 private:
  struct Copied {
    int64_t in_layer;
    int64_t in_image;
    int64_t bytes;
  };
  struct Packed {
    std::shared_ptr<const CodedWeight> stored;
    int64_t first_row;
    int64_t rows;
    int64_t in_image;

    ops::CodedRows in(std::byte* image) const;
  };

  std::vector<Copied> copied_;
  std::map<size_t, Packed> packed_;  // by index in the layer's table
  int64_t bytes_ = 0;
  int64_t layer_bytes_ = 0;
};

}  // namespace draftsmith
