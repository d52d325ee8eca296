#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "data/batch.h"
#include "decode/passes.h"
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

  // Returns the relative error of the loss and of each gradient that an oracle stored under `prefix`, by name.
  std::map<std::string, double> errors_against(const TensorFiles& files, const std::string& prefix) const;
};

Gradients drafter_gradients(Device& device, const Precision& precision, const std::filesystem::path& target,
                            const std::filesystem::path& drafter, std::span<const Batch> micro_batches, float noise = 0,
                            const Objective& objective = {});

// Prefills a text of at most two pages, and returns the drafts for which its last token is the anchor.
std::vector<int32_t> drafts_after(DecodingPasses& passes, std::span<const int32_t> text, int32_t draft_tokens);

}  // namespace draftsmith::testing
