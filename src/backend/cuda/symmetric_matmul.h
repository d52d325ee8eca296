#pragma once

#include <functional>

#include "backend/cuda/cuda_device.h"
#include "ops/matmul.h"

namespace draftsmith::cuda {

// Covers the lower triangle with a few calls of `multiply`, each for a strip of rows, and mirrors it.
void multiply_in_strips(CudaDevice& gpu, const ops::SymmetricMatmul& op,
                        const std::function<void(const ops::Matmul&)>& multiply);

}  // namespace draftsmith::cuda
