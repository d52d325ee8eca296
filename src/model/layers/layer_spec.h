#pragma once

#include <variant>

#include "model/layers/attention.h"
#include "model/layers/delta_net.h"
#include "model/layers/dense_mlp.h"
#include "model/layers/experts.h"
#include "model/layers/gemma4_mlp.h"

namespace draftsmith {

// Describes one decoder layer as plain data. Each kind of mixer or MLP is one file in this folder, whose spec has:
//   allocate(), which allocates its weights and returns the Sublayer that runs them;
//   matmul_sides(), the sizes besides the hidden size that FP8 needs to be multiples of 16;
//   for an MLP, idle_weights(), the number of its weights that one token does not pass through;
//   and for a mixer, allocate_cache(), which allocates what decoding keeps of it, and state_values(), the size of its
//   recurrent state.
struct LayerSpec {
  std::variant<AttentionSpec, DeltaNetSpec> mixer;
  std::variant<DenseMlpSpec, ExpertsSpec, Gemma4MlpSpec> mlp;

  // Returns null for a dense layer.
  const ExpertsSpec* experts() const {
    if (const auto* gemma = std::get_if<Gemma4MlpSpec>(&mlp)) return gemma->experts ? &*gemma->experts : nullptr;
    return std::get_if<ExpertsSpec>(&mlp);
  }
};

}  // namespace draftsmith
