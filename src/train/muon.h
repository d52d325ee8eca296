#pragma once

#include "ops/device.h"

namespace draftsmith {

// Applies one step of Muon (Jordan et al., 2024, https://kellerjordan.github.io/posts/muon/) to a matrix. The update is
// the Nesterov momentum, made nearly orthogonal by five Newton–Schulz iterations.
struct MuonStep {
  float learning_rate = 0;
  float weight_decay = 0;
  float gradient_factor = 1;  // for clipping
  Tensor gradient;            // F32 [1, rows · cols], as are the next two; overwritten
  Tensor momentum;
  Tensor master;
  // The working weights are [rows, cols]. They receive the new values too, unless they are the master weights
  // themselves.
  Tensor working;

  void run(Device& device) const;
};

}  // namespace draftsmith
