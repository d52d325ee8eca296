#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/log.h"
#include "io/safetensors.h"
#include "model/formats/quantisation.h"
#include "ops/linear.h"

namespace draftsmith {

// Maps a stored tensor, or a range of its elements, to its place on the device.
struct WeightPart {
  std::string name;
  std::vector<int64_t> shape;  // the shape of the whole stored tensor
  Tensor destination;          // contiguous
  int64_t first_element = 0;
  float added = 0;  // added to every element while loading
  // A model with random weights draws the values from this distribution.
  float random_mean = 0;
  float random_deviation = 0.02F;
  // A weight whose format quantises its values on the device is given here, in place of `destination`.
  ops::Weight quantised;
  float factor = 1;            // multiplies every element while loading, after `added`
  bool is_projection = false;  // in a drafter: whether this is a hidden linear layer's weight, which Muon updates

  static WeightPart of(std::string name, std::vector<int64_t> shape, const ops::Weight& weight);
};

// Each model has one table, which drives its checks, loading, random initialisation and export.
using WeightTable = std::vector<WeightPart>;

// Changes whole rows of a stored tensor in FP32, before they are rounded. Several threads may call it at once.
using WeightEdit = std::function<void(int64_t first_element, std::span<float> values)>;
// Maps a tensor's name to its edit.
using WeightEdits = std::map<std::string, WeightEdit>;

WeightTable with_prefix(std::string_view prefix, WeightTable table);

// Checks the tensors' names and shapes. It reads no data, so that a wrong folder is refused at once.
void check_weights(const WeightTable& table, const TensorFiles& files, const std::filesystem::path& folder,
                   const Quantisation& quantisation = {});
void load_weights(Device& device, const WeightTable& table, const TensorFiles& files, Log& log,
                  const WeightEdits& edits = {}, const Quantisation& quantisation = {});
void randomise_weights(Device& device, const WeightTable& table, uint64_t key);

}  // namespace draftsmith
