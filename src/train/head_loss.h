#pragma once

#include "model/drafter/architecture.h"
#include "ops/device.h"
#include "train/objective.h"

namespace draftsmith {

// Holds the frozen LM head in FP8, quantised once for the forward pass and once for the backward pass.
class Fp8Head {
 public:
  Fp8Head(Device& device, const Tensor& head);

  // Quantises the LM head on the first call outside a dry run, when the target's weights have been loaded.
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

// Computes the weighted loss through the frozen LM head. Logits exist for only one chunk of rows at a time.
struct HeadLoss {
  Tensor states;                     // [rows, hidden]
  Tensor head;                       // [vocabulary, hidden]
  Tensor labels;                     // I32 [1, rows]; overwritten if the objective uses teacher labels
  Tensor weights;                    // F32 [1, rows]; D-PACE multiplies them
  Tensor total;                      // F32 [1, 1]: Σ weight · loss is added to it
  Tensor predictions;                // I32 [1, rows]
  Tensor d_states;                   // optional; may alias `states`
  Fp8Head* fp8_head = nullptr;       // optional; if set, all matmuls are in FP8
  HeadPass* architecture = nullptr;  // optional; receives each chunk of logits

  // Any objective but the default needs d_states. D-PACE also needs block_offsets, and teacher losses need
  // teacher_states and teacher_rows.
  Objective objective;
  std::span<const int32_t> block_offsets;  // the first row of each block, then the number of rows
  Tensor teacher_states;                   // [positions, hidden]
  std::span<const int32_t> teacher_rows;   // by row: its row in teacher_states
  Tensor overlaps;                         // optional, F32 [1, rows]; see ops::MixedLoss
  // This soft cap is for the target's logits: the teacher's, and those of `states` if `are_targets_states` is set.
  float logit_cap = 0;
  bool are_targets_states = false;

  void run(Device& device) const;
};

}  // namespace draftsmith
