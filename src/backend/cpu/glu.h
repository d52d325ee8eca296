#pragma once

#include <algorithm>

#include "backend/cpu/vector_math.h"
#include "ops/swiglu.h"

namespace draftsmith::cpu {

// up ← glu(gate, up).
inline void apply_glu(ops::Glu glu, const float* gate, float* up, int64_t count) {
  switch (glu) {
    case ops::Glu::kSwiGlu:
      for (int64_t i = 0; i < count; ++i) up[i] *= silu(gate[i]);
      break;
    case ops::Glu::kGeGlu:
      // (1 + tanh(z)) / 2 is sigmoid(2 z), and the factor is 2 · sqrt(2 / π).
      for (int64_t i = 0; i < count; ++i)
        up[i] *= gate[i] * sigmoid(1.59576912F * gate[i] * (1 + 0.044715F * gate[i] * gate[i]));
      break;
    case ops::Glu::kClampedSwiGlu:
      for (int64_t i = 0; i < count; ++i) {
        const float limited = std::min(gate[i], ops::kSwiGluLimit);
        up[i] = (1 + std::clamp(up[i], -ops::kSwiGluLimit, ops::kSwiGluLimit)) * limited * sigmoid(1.702F * limited);
      }
      break;
  }
}

}  // namespace draftsmith::cpu
