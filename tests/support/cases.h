#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "data/batch.h"
#include "io/safetensors.h"
#include "model/precision.h"
#include "train/objective.h"

// These helpers run the models on a batch that an oracle stored, for the tests and for model_probe.
namespace draftsmith::testing {

template <typename T>
std::vector<T> read_values(const TensorFiles& files, std::string_view name) {
  const StoredTensor* stored = files.find(name);
  DS_CHECK(stored != nullptr && stored->dtype == (std::is_same_v<T, float> ? "F32" : "I32"));
  std::vector<T> values(stored->bytes / sizeof(T));
  stored->read(0, std::as_writable_bytes(std::span(values)));
  return values;
}

// Builds a batch from the tensors `tokens` and `document_offsets`, and from `supervised` and `anchors` if they exist.
Batch read_batch(const TensorFiles& files);

std::vector<float> tapped_states(Device& device, const Precision& precision, const std::filesystem::path& target,
                                 const std::vector<int64_t>& taps, const Batch& batch);

// Loads every weight of a target onto the CPU in FP32. The names are the stored ones.
std::map<std::string, std::vector<float>> loaded_weights(const std::filesystem::path& target,
                                                         const std::filesystem::path& adapter = {});

struct Gradients {
  float loss = 0;
  std::map<std::string, std::vector<float>> by_name;
  std::map<std::string, std::vector<int64_t>> shapes;
};

Gradients drafter_gradients(Device& device, const Precision& precision, const std::filesystem::path& target,
                            const std::filesystem::path& drafter, std::span<const Batch> micro_batches, float noise = 0,
                            const Objective& objective = {});

}  // namespace draftsmith::testing
