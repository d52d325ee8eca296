#pragma once

#include "ops/device.h"

namespace draftsmith {

// Both functions run Muon's five Newton–Schulz rounds X ← (a + b·R + c·R²)·X, with R = X·Xᵀ, on a matrix of unit norm.
// A tall matrix uses the transposed form, which makes R smaller. The result is in `x` or in `spare`.

Tensor orthogonalise(Device& device, Tensor x, Tensor spare);

// Runs most matmuls on R, where they are small and symmetric, and takes about half the arithmetic. It needs F16 or F32:
// in BF16 it is less exact than orthogonalise(), and in F16 more.
Tensor orthogonalise_through_gram(Device& device, Tensor x, Tensor spare);

}  // namespace draftsmith
