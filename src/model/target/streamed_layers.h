#pragma once

#include <array>

#include "model/target/layer_image.h"
#include "model/target/layer_store.h"

namespace draftsmith {

// Keeps layers in the host's memory. While one is computed from one buffer on the device, the next arrives in another,
// as in FlexGen (Sheng et al., 2023, arXiv:2303.06865). The first layer follows the last, for the next pass.
class StreamedLayers final : public LayerStore {
 public:
  StreamedLayers(Device& device, const TargetConfig& config, const TargetFormats& formats,
                 const std::vector<int64_t>& indices, const TargetCheckpoint* checkpoint);

  bool holds(int64_t index) const { return layers_.contains(index); }
  int64_t host_bytes() const { return host_bytes_; }
  // Gives the store its pinned memory, of host_bytes().
  void keep_in(std::byte* host) { host_ = host; }
  // Fills a layer's image. `load` must load a table's weights onto the device.
  void fill(int64_t index, const std::function<void(const WeightTable&)>& load);

  const TargetLayer& layer(int64_t index) override;

 private:
  struct Layer {
    LayerImage image;
    int64_t in_host;
  };

  // Makes `current_` a layer in that memory, and returns its weights.
  WeightTable place(int64_t index, std::byte* memory);
  void start_copy(int64_t index);

  Device& device_;
  const TargetConfig& config_;
  const TargetFormats& formats_;
  std::map<int64_t, Layer> layers_;
  int64_t host_bytes_ = 0;
  std::byte* host_ = nullptr;
  std::array<Memory, 2> buffers_;
  Memory unpacked_;  // only if a layer is packed
  size_t newest_buffer_ = 0;
  int64_t arriving_ = -1;  // the layer of the newest buffer
  TargetLayer current_;
};

}  // namespace draftsmith
