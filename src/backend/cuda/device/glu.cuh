#pragma once

#include "backend/cuda/device/vector.cuh"
#include "ops/swiglu.h"

namespace draftsmith::cuda {

template <ops::Glu kGlu>
__device__ float glu(float gate, float up) {
  if constexpr (kGlu == ops::Glu::kSwiGlu) {
    return silu(gate) * up;
  } else if constexpr (kGlu == ops::Glu::kGeGlu) {
    // (1 + tanh(z)) / 2 is sigmoid(2 z), and the first factor is 2 · sqrt(2 / π).
    return gate * sigmoid(gate * fmaf(1.59576912F * 0.044715F, gate * gate, 1.59576912F)) * up;
  } else {
    const float limited = fminf(gate, ops::kSwiGluLimit);
    return limited * sigmoid(1.702F * limited) * (1 + fminf(fmaxf(up, -ops::kSwiGluLimit), ops::kSwiGluLimit));
  }
}

}  // namespace draftsmith::cuda
