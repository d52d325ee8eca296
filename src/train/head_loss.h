#pragma once

#include "ops/device.h"

namespace draftsmith {

// The frozen head in FP8, quantised once for each direction.
class Fp8Head {
 public:
  Fp8Head(Device& device, const Tensor& head);

  // Does the work on its first real call, by when the target's weights are in place.
  void prepare();
  const Tensor& forward() const { return forward_; }
  const Tensor& transposed() const { return transposed_; }

 private:
  Device& device_;
  Tensor head_;
  Memory memory_;
  Tensor forward_;
  Tensor transposed_;
  bool prepared_ = false;
};

// Weighted cross-entropy through the frozen head. Logits exist for one chunk of rows at a time.
struct HeadLoss {
  Tensor states;                // [rows, hidden]
  Tensor head;                  // [vocabulary, hidden]
  Tensor labels;                // I32 [1, rows]
  Tensor weights;               // F32 [1, rows]
  Tensor total;                 // F32 [1, 1]: Σ weight · loss is added to it
  Tensor predictions;           // I32 [1, rows]
  Tensor d_states;              // optional; may be states
  Fp8Head* fp8_head = nullptr;  // optional: both products are then in FP8

  void run(Device& device) const;
};

}  // namespace draftsmith
