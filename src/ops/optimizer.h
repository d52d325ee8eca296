#pragma once

#include <cmath>
#include <string_view>

#include "core/tensor.h"

namespace draftsmith::ops {

// total += Σ a ⊙ b, over F32 vectors, in a fixed order.
struct AddDot {
  static constexpr std::string_view kName = "add_dot";
  Tensor a;
  Tensor b;
  Tensor total;  // F32 [1, 1]

  void check() const { DS_CHECK(a.is(DType::kF32, 1, b.cols) && b.is_like(a) && total.is(DType::kF32, 1, 1)); }
};

// One element's update. Both back ends call it.
struct AdamWRule {
  float learning_rate = 0;
  float beta1 = 0;
  float beta2 = 0;
  float epsilon = 0;
  float weight_decay = 0;
  float first_correction = 1;   // 1 / (1 − beta1^step)
  float second_correction = 1;  // 1 / (1 − beta2^step)
  float max_norm = 0;           // 0: no clipping

  constexpr float clip_factor(float squared_norm) const {
    const float factor = max_norm / (std::sqrt(squared_norm) + 1e-6F);
    return max_norm > 0 && factor < 1 ? factor : 1;
  }
  constexpr void apply(float gradient, float& weight, float& mean, float& variance) const {
    mean = beta1 * mean + (1 - beta1) * gradient;
    variance = beta2 * variance + (1 - beta2) * gradient * gradient;
    const float direction = mean * first_correction / (std::sqrt(variance * second_correction) + epsilon);
    weight -= learning_rate * (direction + weight_decay * weight);
  }
};

// Clips and applies the gradient. The norm stays on the device, so the host need not wait for it.
struct AdamW {
  static constexpr std::string_view kName = "adamw";
  AdamWRule rule;
  Tensor gradient;  // F32 [1, n], as are the next three
  Tensor master;
  Tensor mean;
  Tensor variance;
  Tensor squared_norm;  // F32 [1, 1], of the whole model's gradient
  Tensor rounded;       // optional, BF16 [1, n]: receives the new master

  void check() const {
    DS_CHECK(gradient.is(DType::kF32, 1, master.cols) && master.is_like(gradient) && master.cols % 8 == 0);
    DS_CHECK(mean.is_like(master) && variance.is_like(master) && squared_norm.is(DType::kF32, 1, 1));
    DS_CHECK(!rounded || rounded.is(DType::kBF16, 1, master.cols));
  }
};

}  // namespace draftsmith::ops
