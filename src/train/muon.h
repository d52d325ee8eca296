#pragma once

#include "ops/device.h"

namespace draftsmith {

// Muon's step for one matrix: Nesterov momentum, made nearly orthogonal by five Newton–Schulz rounds.
struct MuonStep {
  float learning_rate = 0;
  float weight_decay = 0;
  float gradient_factor = 1;  // for clipping
  Tensor gradient;            // F32 [1, rows · cols], as are the next two; overwritten
  Tensor momentum;
  Tensor master;
  // [rows, cols]. The rounds are computed in its type, and unless it is the master it receives the new values.
  Tensor working;

  void run(Device& device) const;
};

}  // namespace draftsmith
