#include "backend/cuda/device/reduce.cuh"

namespace draftsmith::cuda {
namespace {

__global__ void __launch_bounds__(1024)
    column_sums_kernel(Rows<const float> partial_sums, int rows, int cols, float* total) {
  __shared__ float of_warp[32][32];
  const int col = blockIdx.x * 32 + lane_index();
  float sum = 0;
  if (col < cols) {
#pragma unroll 8
    for (int row = warp_index(); row < rows; row += 32) sum += partial_sums[row][col];
  }
  of_warp[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (warp_index() != 0 || col >= cols) return;
  for (int warp = 1; warp < 32; ++warp) sum += of_warp[warp][lane_index()];
  total[col] += sum;
}

}  // namespace

void add_column_sums(CudaDevice& gpu, const Tensor& partial_sums, const Tensor& total) {
  gpu.launch(column_sums_kernel, {blocks_for(total.cols, 32), 1024}, partial_sums, partial_sums.rows, total.cols,
             total.row<float>());
}

}  // namespace draftsmith::cuda
