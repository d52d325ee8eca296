#include <cuda/atomic>

#include "backend/cuda/device/row_output.cuh"
#include "backend/cuda/quantise.h"

// A column's scale depends on all its rows. Where the thread blocks of a strip of columns fit on the GPU together, they
// hold their tiles while they agree on the maxima, so that x is read once. Otherwise a first kernel finds the maxima.
namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kTileRows = 256;
constexpr int kTileCols = 64;

constexpr int kStripRows = 256;

// Non-negative floats compare as their bits do, so an integer atomicMax works. The order of the atomics does not change
// a maximum.
__global__ void __launch_bounds__(256) column_maxima_kernel(Rows<const bf16> x, int rows, int cols, int* maxima) {
  __shared__ float of_warp[8][256];
  const int col = min(static_cast<int>(blockIdx.x) * 256 + lane_index() * 8, cols - 8);
  const int end = min(rows, (blockIdx.y + 1) * kStripRows);
  Float8 largest{};
#pragma unroll 8
  for (int row = blockIdx.y * kStripRows + warp_index(); row < end; row += 8) {
    const Float8 values = load8(x[row] + col);
    largest = make_float8([&](int i) { return fmaxf(largest[i], fabsf(values[i])); });
  }
  for (int i = 0; i < 8; ++i) of_warp[warp_index()][lane_index() * 8 + i] = largest[i];
  __syncthreads();
  float max_value = 0;
  for (int warp = 0; warp < 8; ++warp) max_value = fmaxf(max_value, of_warp[warp][threadIdx.x]);
  if (global_thread() < cols) atomicMax(maxima + global_thread(), __float_as_int(max_value));
}

// Adds this tile's maxima to the strip's, and waits until all the strip's thread blocks have done so. Those have
// consecutive numbers, and a GPU starts thread blocks in order, so none waits for one that cannot start.
__device__ void share_maxima(const uint4 (&values)[8], int* maxima, int* arrived) {
  __shared__ uint32_t of_warp[kThreads / 32][kTileCols / 2];
  uint32_t largest[4] = {};
#pragma unroll
  for (const uint4& packed : values) {
    const uint32_t pairs[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) largest[i] = larger_magnitudes(pairs[i], largest[i]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    for (const int distance : {8, 16})
      largest[i] = larger_magnitudes(__shfl_xor_sync(kWholeWarp, largest[i], distance), largest[i]);
    if (lane_index() < 8) of_warp[warp_index()][4 * lane_index() + i] = largest[i];
  }
  __syncthreads();
  if (warp_index() == 0) {
    uint32_t pair = 0;
    for (const auto& of_one : of_warp) pair = larger_magnitudes(of_one[lane_index()], pair);
    atomicMax(maxima + 2 * lane_index(), __float_as_int(low_of(pair)));
    atomicMax(maxima + 2 * lane_index() + 1, __float_as_int(high_of(pair)));
    __syncwarp();
    if (lane_index() == 0) {
      ::cuda::atomic_ref<int, ::cuda::thread_scope_device> count(*arrived);
      count.fetch_add(1, ::cuda::memory_order_release);
      while (count.load(::cuda::memory_order_acquire) < gridDim.x) continue;
    }
  }
  __syncthreads();
}

// A thread block transposes one tile, and each thread handles eight rows of eight columns. Neighbouring blocks write
// neighbouring bytes.
__global__ void __launch_bounds__(kThreads, 4)
    quantise_columns_kernel(Rows<const bf16> x, int rows, int cols, int* maxima, int* arrived, Rows<uint8_t> out,
                            int out_cols, float* scales) {
  // A column's words are permuted by its group of eight columns, which avoids bank conflicts.
  __shared__ uint2 turned[kTileCols][kTileRows / 8];
  __shared__ float factors[kTileCols];
  const int strip = blockIdx.y;
  const int first_row = blockIdx.x * kTileRows;
  const int row_group = threadIdx.x / 8;
  const int col_group = threadIdx.x % 8;
  const int col = strip * kTileCols + col_group * 8;
  uint4 values[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = first_row + row_group * 8 + i;
    values[i] = row < rows && col < cols ? load_packed(x[row] + col) : uint4{};
  }
  if (arrived != nullptr) share_maxima(values, maxima + strip * kTileCols, arrived + strip * kTileCols);
  if (const int own = strip * kTileCols + threadIdx.x; threadIdx.x < kTileCols && own < cols) {
    const float scale = fp8_scale(__int_as_float(__ldcg(maxima + own)));
    factors[threadIdx.x] = __frcp_rn(scale);
    if (first_row == 0) scales[own] = scale;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float factor = factors[col_group * 8 + i];
    const auto scaled = [&](int row) { return unpack(values[row])[i] * factor; };
    turned[col_group * 8 + i][row_group ^ 2 * col_group] = {to_fp8(scaled(0), scaled(1), scaled(2), scaled(3)),
                                                            to_fp8(scaled(4), scaled(5), scaled(6), scaled(7))};
  }
  __syncthreads();
  const int out_col = first_row + lane_index() * 8;
#pragma unroll
  for (int group = 0; group < kTileCols / 8; ++group) {
    const int in_tile = group * 8 + warp_index();
    if (const int out_row = strip * kTileCols + in_tile; out_row < cols && out_col < out_cols)
      *reinterpret_cast<uint2*>(out[out_row] + out_col) = turned[in_tile][lane_index() ^ 2 * group];
  }
}

}  // namespace

void quantise_columns(CudaDevice& gpu, const Tensor& x, const Tensor& out) {
  // The second row counts the thread blocks that have arrived, at the first column of each strip.
  const Tensor maxima = gpu.arena().alloc(DType::kI32, 2, round_up(x.cols, kTileCols));
  gpu.clear(maxima);
  const dim3 grid(blocks_for(out.cols, kTileRows), blocks_for(x.cols, kTileCols));
  // Four thread blocks fit on a multiprocessor. Half of that room is left for the kernels of other streams.
  const bool reads_once = static_cast<int>(grid.x) <= 2 * gpu.multiprocessors();
  if (!reads_once) {
    gpu.launch(column_maxima_kernel, {{blocks_for(x.cols), blocks_for(x.rows, kStripRows)}}, x, x.rows, x.cols,
               maxima.row<int>());
  }
  gpu.launch(quantise_columns_kernel, {grid, kThreads}, x, x.rows, x.cols, maxima.row<int>(),
             reads_once ? maxima.row<int>(1) : nullptr, out, out.cols, out.scales);
}

}  // namespace draftsmith::cuda
