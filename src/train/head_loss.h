#pragma once

#include "ops/device.h"

namespace draftsmith {

// Weighted cross-entropy through the frozen head. Logits exist for one chunk of rows at a time.
struct HeadLoss {
  Tensor states;       // [rows, hidden]
  Tensor head;         // [vocabulary, hidden]
  Tensor labels;       // I32 [1, rows]
  Tensor weights;      // F32 [1, rows]
  Tensor total;        // F32 [1, 1]: Σ weight · loss is added to it
  Tensor predictions;  // I32 [1, rows]
  Tensor d_states;     // optional; may be states
  bool fp8 = false;    // both products

  void run(Device& device) const;
};

}  // namespace draftsmith
