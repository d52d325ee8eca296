#pragma once

#include "backend/cuda/cuda_device.h"
#include "ops/experts.h"

namespace draftsmith::cuda {

// Names consecutive rows of one expert, once the assignments are sorted by expert.
struct alignas(16) ExpertTile {
  int32_t expert;
  int32_t first;
  int32_t rows;
};

// Describes one of the two matmuls of ops::RoutedExperts, for all experts at once. An expert that no token chose has no
// tile, so its weights are not read.
struct ExpertMatmul {
  bool gated;  // the first matmul, which also applies the GLU
  Tensor x;
  Tensor x_rows;  // optional, I32: for each row of `out`, the row of x that it reads
  Tensor weights;
  Tensor out;         // BF16 [assignments, features]
  Tensor tiles;       // ExpertTile as I32 [at least the number of tiles, 4]
  Tensor tile_count;  // I32 [1, 1]; it stays on the device, so that nothing waits for the host
  ops::Glu glu;
  Tensor bias;  // BF16, for the first matmul of the clamped SwiGLU
};

// A kernel for ExpertMatmul, and the most rows that its tiles may have, which is a multiple of 16.
struct ExpertKernel {
  int max_tile_rows;
  void (*launch)(CudaDevice& gpu, const ExpertMatmul& matmul);
};

ExpertKernel portable_expert_kernel();
void run_routed_experts(CudaDevice& gpu, const ops::RoutedExperts& op, const ExpertKernel& kernel);

// A decode step of at most this many tokens is not sorted: row a of `out` is assignment a, and there are no tiles.
constexpr int kMaxDecodeTokens = 4;
void decode_expert_matmul(CudaDevice& gpu, const ExpertMatmul& matmul, const Tensor& experts);

}  // namespace draftsmith::cuda
