#pragma once

#include "model/drafter/training_pass.h"
#include "train/head_loss.h"

namespace draftsmith {

// Computes the loss after the drafter's forward pass: the LM head's loss, and any loss that the architecture adds.
struct DraftLoss {
  const DrafterParameters& drafter;
  const Blocks& blocks;
  Tensor states;  // from DrafterPass::forward
  Tensor head;
  Tensor total;  // F32 [1, 1]; the loss is added to it

  // Adds the DFlash paper's loss to `total`, without normalising it, whatever the training objective is. Returns the
  // draft tokens under teacher forcing.
  std::vector<int32_t> measure() const;

  struct Training {
    const Objective& objective;
    double total_weight;    // the sum over the whole step
    Tensor teacher_states;  // [context rows, hidden], if the objective needs them
    Fp8Head* fp8_head;
    const DrafterWeights& gradients;
    bool accumulate;
    Tensor dpace_weight_sum;  // F32 [1, 1]: D-PACE's weights are added to it
    float teacher_logit_cap = 0;
  };
  // Returns the gradient of the states, which may overwrite them. Also writes the gradients of the architecture's head.
  Tensor differentiate(const Training& training) const;
};

// Returns the sum of the loss weights of a batch's labelled block positions or, with D-PACE, their number.
double total_weight_of(const Batch& batch, int64_t block_size, const Objective& objective);

}  // namespace draftsmith
