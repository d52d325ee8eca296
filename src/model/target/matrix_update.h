#pragma once

#include <optional>
#include <span>
#include <vector>

#include "io/safetensors.h"

namespace draftsmith {

// What a LoRA adapter does to one matrix W, in this order. The tensors' shapes have been checked.
struct MatrixUpdate {
  int64_t cols = 0;

  // W += scale · BA, or for an embedding scale · (BA)ᵀ.
  std::optional<StoredTensor> a;
  std::optional<StoredTensor> b;
  bool is_embedding = false;
  float scale = 0;
  // DoRA: the length that each row is then given.
  std::optional<StoredTensor> magnitudes;
  // Rows that replace those of `tokens`.
  std::optional<StoredTensor> token_rows;
  std::vector<int64_t> tokens;

  // A WeightEdit.
  void operator()(int64_t first_element, std::span<float> values) const;
};

}  // namespace draftsmith
