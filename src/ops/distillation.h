#pragma once

#include <cmath>
#include <string_view>

#include "ops/loss.h"

namespace draftsmith::ops {

// The weights of cross-entropy, Kullback–Leibler divergence and total variation in a loss.
struct LossMix {
  float ce = 1;
  float kl = 0;
  float tv = 0;

  constexpr bool needs_teacher() const { return kl > 0 || tv > 0; }
  // Returns the loss's gradient for one logit, where q is the drafter's probability and p the teacher's.
  // `q_below_p` is Σ q over the tokens with q < p.
  constexpr float gradient(float q, float p, bool labelled, float q_below_p) const {
    return ce * (q - (labelled ? 1.0F : 0.0F)) + kl * (q - p) - tv * q * ((q < p ? 1.0F : 0.0F) - q_below_p);
  }
};

// Runs in place of CrossEntropyBackward, and writes the gradient of the mixed loss. It also replaces each row's
// cross-entropy in `losses` with the mixed loss.
struct MixedLoss {
  static constexpr std::string_view kName = "mixed_loss";
  CrossEntropyBackward student;
  Tensor teacher_logits;       // [positions, vocabulary]
  Tensor teacher_log_sum_exp;  // F32 [1, positions]
  Tensor teacher_rows;         // I32 [1, rows]: each row's index into teacher_logits
  LossMix mix;
  Tensor losses;    // F32 [1, rows]
  Tensor overlaps;  // optional, F32 [1, rows]: Σ min(p, q)

  void check() const {
    student.check();
    DS_CHECK(!overlaps || overlaps.is_like(losses));
    DS_CHECK(teacher_logits.is(student.logits.dtype, teacher_log_sum_exp.cols, student.logits.cols));
    DS_CHECK(teacher_rows.is_like(student.labels) && losses.is_like(student.weights));
  }
};

// The loss weights of D-PACE (Wu et al., 2026, arXiv:2605.18810). The weight of block position j is multiplied by
// Σ_{m ≥ j} Π_{i ≤ m} (exp(−loss_i) + 1) / 2.
struct PaceWeights {
  static constexpr std::string_view kName = "pace_weights";
  Tensor losses;         // F32 [1, rows]: cross-entropies
  Tensor block_offsets;  // I32 [1, blocks + 1]
  Tensor weights;        // F32 [1, rows]

  void check() const { DS_CHECK(losses.is(DType::kF32, 1, weights.cols) && block_offsets.dtype == DType::kI32); }

  // Updates the weights of one block. Both back ends call it.
  static constexpr void apply(const float* losses, int count, float* weights) {
    // The first loop applies each position's sum divided by the product over the positions before it. The second loop
    // multiplies that product back in.
    float relative = 0;
    for (int position = count - 1; position >= 0; --position) {
      relative = (std::exp(-losses[position]) + 1) / 2 * (1 + relative);
      weights[position] *= relative;
    }
    float product = 1;
    for (int position = 0; position < count; ++position) {
      weights[position] *= product;
      product *= (std::exp(-losses[position]) + 1) / 2;
    }
  }
};

}  // namespace draftsmith::ops
