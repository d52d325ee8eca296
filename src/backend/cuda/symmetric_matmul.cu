#include "backend/cuda/symmetric_matmul.h"

#include <algorithm>

#include "backend/cuda/device/vector.cuh"

namespace draftsmith::cuda {
namespace {

constexpr int kSquare = 64;
constexpr int kThreads = 256;

// A thread block copies one square from on or below the diagonal to its mirror image.
__global__ void __launch_bounds__(kThreads) mirror_kernel(Rows<__half> matrix, int side, float diagonal) {
  if (blockIdx.x > blockIdx.y) return;
  __shared__ __half square[kSquare][kSquare + 2];
  const int first_row = blockIdx.y * kSquare;
  const int first_col = blockIdx.x * kSquare;
  const int across = threadIdx.x % kSquare;
#pragma unroll
  for (int down = threadIdx.x / kSquare; down < kSquare; down += kThreads / kSquare) {
    if (first_row + down < side && first_col + across < side)
      square[down][across] = matrix[first_row + down][first_col + across];
  }
  __syncthreads();
#pragma unroll
  for (int down = threadIdx.x / kSquare; down < kSquare; down += kThreads / kSquare) {
    const int row = first_col + down;
    const int col = first_row + across;
    if (row <= col && col < side)
      matrix[row][col] = __float2half(__half2float(square[across][down]) + (row == col ? diagonal : 0));
  }
}

}  // namespace

void multiply_in_strips(CudaDevice& gpu, const ops::SymmetricMatmul& op,
                        const std::function<void(const ops::Matmul&)>& multiply) {
  // More strips would skip more of the upper triangle, but would be too small to fill the GPU.
  constexpr int64_t kStrips = 4;
  const ops::Matmul& whole = op.matmul;
  DS_CHECK(whole.out.dtype == DType::kF16);
  const int64_t side = whole.out.rows;
  const int64_t height = std::max<int64_t>(1024, round_up(ceil_div(side, kStrips), 256));
  for (int64_t first = 0; first < side; first += height) {
    const Arena::Scope scope(gpu.arena());
    const int64_t rows = std::min(height, side - first);
    const int64_t cols = first + rows;
    ops::Matmul strip = whole;
    strip.a = whole.a_is_transposed() ? whole.a.col_range(first, rows) : whole.a.row_range(first, rows);
    strip.b = whole.b_is_transposed() ? whole.b.row_range(0, cols) : whole.b.col_range(0, cols);
    if (whole.addend) strip.addend = whole.addend.row_range(first, rows).col_range(0, cols);
    strip.out = whole.out.row_range(first, rows).col_range(0, cols);
    multiply(strip);
  }
  const unsigned squares = blocks_for(side, kSquare);
  gpu.launch(mirror_kernel, {{squares, squares}, kThreads}, whole.out, side, op.diagonal);
}

}  // namespace draftsmith::cuda
