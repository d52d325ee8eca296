#pragma once

#include <span>
#include <string>

#include "io/safetensors.h"
#include "model/target/config.h"

namespace draftsmith {

// Checkpoints store a layer's experts one by one, or fused into tensors whose first dimension is the expert. This
// replaces each fused tensor, and each scale beside it, by views under the names that the first layout has. `prefix`
// starts the names of the text model's tensors.
void split_fused_experts(TensorFiles& files, const std::string& prefix, std::span<const LayerSpec> layers);

// Returns whether a tensor of this name belongs to all the experts of a layer at once.
bool is_for_fused_experts(std::string_view tensor);

}  // namespace draftsmith
