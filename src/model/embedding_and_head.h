#pragma once

#include <vector>

#include "ops/device.h"

namespace draftsmith {

// Holds the target's embedding and LM head, both [vocabulary, hidden], which a drafter shares.
struct EmbeddingAndHead {
  Tensor embedding;
  Tensor head;
  float logit_cap = 0;  // the target's soft cap, if it has one

  // Returns the type of the model's activations.
  DType dtype() const { return embedding.dtype; }
  // These functions return a tensor in the arena.
  Tensor embed(Device& device, const std::vector<int32_t>& tokens) const;
  Tensor logits(Device& device, const Tensor& states) const;
  // The soft cap applies to the target alone, since most servers do not apply it to a drafter.
  Tensor target_logits(Device& device, const Tensor& states) const;
};

}  // namespace draftsmith
