#pragma once

#include <string>
#include <vector>

#include "model/layers/experts.h"
#include "ops/device.h"

namespace draftsmith {

// Counts the tokens that each expert gets.
struct ExpertLoad {
  std::string routing;  // "even" or "skewed"
  std::vector<int64_t> tokens;
};

// Holds router logits for a benchmark to impose, since random routers can collapse onto a few experts.
struct ImposedRouting {
  ExpertLoad load;
  Memory memory;
  Tensor logits;  // F32 [tokens, experts]

  // Each token draws its experts uniformly. If `skewed`, half of its choices go to a tenth of the experts instead.
  ImposedRouting(Device& device, const ExpertsSpec& spec, int64_t tokens, bool skewed, uint64_t seed);
};

}  // namespace draftsmith
