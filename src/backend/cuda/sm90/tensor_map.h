#pragma once

#include <cuda.h>

#include "backend/cuda/cuda_device.h"

namespace draftsmith::cuda::sm90 {

// Lets the TMA copy one panel of a Tile, `box_rows` by 64, out of a 16-bit tensor. Rows past the end arrive as zeros.
CUtensorMap panel_map(const CudaDevice& gpu, const Tensor& tensor, int box_rows,
                      CUtensorMapL2promotion promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B);

}  // namespace draftsmith::cuda::sm90
