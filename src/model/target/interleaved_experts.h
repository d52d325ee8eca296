#pragma once

#include "io/safetensors.h"
#include "model/layers/experts.h"

namespace draftsmith {

// Replaces gpt-oss's fused tensors of one layer, whose names start with `layer`, by views for each expert. Gate and up
// features alternate in them. Unquantised matrices are stored as [inputs, outputs], and MXFP4 ones the usual way round.
void split_interleaved_experts(TensorFiles& files, const std::string& layer, const ExpertsSpec& spec);

}  // namespace draftsmith
