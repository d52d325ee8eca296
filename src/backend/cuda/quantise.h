#pragma once

#include "backend/cuda/cuda_device.h"
#include "ops/matmul.h"

namespace draftsmith::cuda {

// Finishes an FP8 matmul that ran without its scales, bias and addend. `unscaled` is its raw result, and may be op.out.
void scale_output(CudaDevice& gpu, const Tensor& unscaled, const ops::Matmul& op);

// Quantises each row of x, as part of another operation.
void quantise_rows(CudaDevice& gpu, const Tensor& x, const Tensor& out);
// Quantises each column of x into a row of `out`.
void quantise_columns(CudaDevice& gpu, const Tensor& x, const Tensor& out);

}  // namespace draftsmith::cuda
