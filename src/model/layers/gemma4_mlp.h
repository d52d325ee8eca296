#pragma once

#include <optional>

#include "model/layers/dense_mlp.h"
#include "model/layers/experts.h"

namespace draftsmith {

// Describes the second half of a Gemma 4 layer: a dense MLP, perhaps with experts beside it. Their sum is normalised
// before it is added to the residual stream, which is then multiplied by a learnt scalar.
struct Gemma4MlpSpec {
  DenseMlpSpec dense;
  std::optional<ExpertsSpec> experts;

  std::unique_ptr<Sublayer> allocate(WeightBuilder& weights) const;
  std::vector<int64_t> matmul_sides() const { return {dense.intermediate, experts ? experts->intermediate : 0}; }
  int64_t idle_weights(int64_t hidden) const { return experts ? experts->idle_weights(hidden) : 0; }
};

}  // namespace draftsmith
