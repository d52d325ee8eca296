// Runs routed experts as a grouped matmul: sort the assignments by expert, multiply twice, and take the weighted sum.
#include <algorithm>

#include "backend/cuda/device/vector.cuh"
#include "backend/cuda/experts.h"
#include "backend/cuda/quantise.h"

namespace draftsmith::cuda {
namespace {

// The assignments are sorted by expert with a counting sort. Each thread block takes one chunk of them, and has one
// thread for each expert.
constexpr int kSortThreads = 1024;
constexpr int kMaxSortBlocks = 32;

struct Sort {
  const int32_t* experts;  // by assignment
  int assignments;
  int chunk;
  int top_k;
  int expert_count;
  int max_tile_rows;
  int32_t* counts;  // [chunks, experts]
  int32_t* token_of_row;
  int32_t* row_of_assignment;
  ExpertTile* tiles;
  int32_t* tile_count;

  template <typename Body>
  __device__ void for_each_in_chunk(Body body) const {
    const int end = min(assignments, (blockIdx.x + 1) * chunk);
    for (int assignment = blockIdx.x * chunk + threadIdx.x; assignment < end; assignment += kSortThreads)
      body(assignment);
  }
};

__global__ void __launch_bounds__(kSortThreads) count_kernel(Sort sort) {
  __shared__ int counts[kSortThreads];
  counts[threadIdx.x] = 0;
  __syncthreads();
  sort.for_each_in_chunk([&](int assignment) { atomicAdd(counts + sort.experts[assignment], 1); });
  __syncthreads();
  if (threadIdx.x < sort.expert_count) sort.counts[blockIdx.x * sort.expert_count + threadIdx.x] = counts[threadIdx.x];
}

// Returns the sum of `value` over the earlier threads of the thread block.
__device__ int exclusive_scan(int value) {
  __shared__ int of_warp[32];
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, sum, distance);
    if (lane_index() >= distance) sum += earlier;
  }
  __syncthreads();
  if (lane_index() == 31) of_warp[warp_index()] = sum;
  __syncthreads();
  return sum - value + __reduce_add_sync(kWholeWarp, lane_index() < warp_index() ? of_warp[lane_index()] : 0);
}

// Cuts an expert's rows into tiles of nearly equal size, in units of 16 rows. An expert that is just over one tile
// then costs two half tiles, and not two whole ones.
__device__ void write_tiles(const Sort& sort, int first, int rows) {
  const int count = (rows + sort.max_tile_rows - 1) / sort.max_tile_rows;
  const int first_tile = exclusive_scan(count);
  if (threadIdx.x == kSortThreads - 1) *sort.tile_count = first_tile + count;
  for (int tile = 0; tile < count; ++tile) {
    const int size = min(rows, 16 * (((rows + 15) / 16 + count - tile - 1) / (count - tile)));
    sort.tiles[first_tile + tile] = {static_cast<int>(threadIdx.x), first, size};
    first += size;
    rows -= size;
  }
}

// The atomics order an expert's rows differently from run to run. No result depends on that, since a row's sums never
// mix with another row's.
__global__ void __launch_bounds__(kSortThreads) place_kernel(Sort sort) {
  __shared__ int next_row[kSortThreads];
  int total = 0;
  int in_earlier_chunks = 0;
#pragma unroll
  for (int chunk = 0; chunk < kMaxSortBlocks; ++chunk) {
    const bool is_there = chunk < gridDim.x && threadIdx.x < sort.expert_count;
    const int count = is_there ? sort.counts[chunk * sort.expert_count + threadIdx.x] : 0;
    total += count;
    if (chunk < blockIdx.x) in_earlier_chunks += count;
  }
  const int first = exclusive_scan(total);
  next_row[threadIdx.x] = first + in_earlier_chunks;
  __syncthreads();
  sort.for_each_in_chunk([&](int assignment) {
    const int row = atomicAdd(next_row + sort.experts[assignment], 1);
    sort.token_of_row[row] = assignment / sort.top_k;
    sort.row_of_assignment[assignment] = row;
  });
  if (blockIdx.x == 0) write_tiles(sort, first, total);
}

struct SortedAssignments {
  Tensor token_of_row;
  Tensor row_of_assignment;
  Tensor tiles;
  Tensor tile_count;
};

SortedAssignments sort_by_expert(CudaDevice& gpu, const ops::RoutedExperts& op, int max_tile_rows) {
  CudaDevice::require_at_most(kSortThreads, op.expert_count(), "the number of experts");
  Arena& arena = gpu.arena();
  const int64_t count = op.assignments();
  const SortedAssignments sorted{
      arena.alloc(DType::kI32, 1, count), arena.alloc(DType::kI32, 1, count),
      arena.alloc(DType::kI32, count / max_tile_rows + std::min(count, op.expert_count()), 4),
      arena.alloc(DType::kI32, 1, 1)};
  const int64_t chunk = round_up(ceil_div(count, kMaxSortBlocks), kSortThreads);
  const Sort sort{op.experts.row<int32_t>(),
                  static_cast<int>(count),
                  static_cast<int>(chunk),
                  static_cast<int>(op.experts.cols),
                  static_cast<int>(op.expert_count()),
                  max_tile_rows,
                  arena.alloc(DType::kI32, kMaxSortBlocks, op.expert_count()).row<int32_t>(),
                  sorted.token_of_row.row<int32_t>(),
                  sorted.row_of_assignment.row<int32_t>(),
                  sorted.tiles.row<ExpertTile>(),
                  sorted.tile_count.row<int32_t>()};
  gpu.launch(count_kernel, {blocks_for(count, chunk), kSortThreads}, sort);
  gpu.launch(place_kernel, {blocks_for(count, chunk), kSortThreads}, sort);
  return sorted;
}

struct WeightedSum {
  Rows<const bf16> outputs;
  const int32_t* row_of_assignment;  // null if the assignments were not sorted
  const float* weights;
  int top_k;
  Rows<const bf16> shared;
  Rows<const float> shared_gate;
  float scale;
  int cols;
  Rows<bf16> out;
  const int32_t* experts;
  Rows<const bf16> bias;  // by expert
};

template <bool kHasBias>
__global__ void __launch_bounds__(256) weighted_sum_kernel(WeightedSum p) {
  const int64_t token = blockIdx.x;
  for (int col = threadIdx.x * 8; col < p.cols; col += blockDim.x * 8) {
    const Float8 residual = load8(p.out[token] + col);
    const Float8 shared = p.shared ? load8(p.shared[token] + col) : Float8{};
    const float gate = p.shared ? sigmoid(*p.shared_gate[token]) : 0;
    Float8 sum{};
#pragma unroll 8
    for (int choice = 0; choice < p.top_k; ++choice) {
      const int64_t assignment = token * p.top_k + choice;
      const Float8 output =
          load8(p.outputs[p.row_of_assignment != nullptr ? p.row_of_assignment[assignment] : assignment] + col);
      const float weight = p.weights[assignment];
      sum = make_float8([&](int i) { return sum[i] + weight * output[i]; });
      if constexpr (kHasBias) {
        const Float8 bias = load8(p.bias[p.experts[assignment]] + col);
        sum = make_float8([&](int i) { return sum[i] + weight * bias[i]; });
      }
    }
    store8(p.out[token] + col, make_float8([&](int i) { return residual[i] + p.scale * (sum[i] + gate * shared[i]); }));
  }
}

void routed_experts(CudaDevice& gpu, const ops::RoutedExperts& op) {
  run_routed_experts(gpu, op, portable_expert_kernel());
}

}  // namespace

void run_routed_experts(CudaDevice& gpu, const ops::RoutedExperts& op, const ExpertKernel& kernel) {
  Arena& arena = gpu.arena();
  const bool is_decoding = op.x.rows <= kMaxDecodeTokens;
  const SortedAssignments sorted = is_decoding ? SortedAssignments{} : sort_by_expert(gpu, op, kernel.max_tile_rows);
  const auto multiply = [&](bool gated, const Tensor& x, const Tensor& weights, int64_t features) {
    const ExpertMatmul matmul{gated,
                              x,
                              gated ? sorted.token_of_row : Tensor{},
                              weights,
                              arena.alloc(DType::kBF16, op.assignments(), features),
                              sorted.tiles,
                              sorted.tile_count,
                              op.glu,
                              gated ? op.gate_up_bias : Tensor{}};
    if (is_decoding) {
      decode_expert_matmul(gpu, matmul, op.experts);
    } else {
      kernel.launch(gpu, matmul);
    }
    return matmul.out;
  };

  Tensor activated = multiply(true, op.x, op.gate_up, op.intermediate());
  if (op.x.dtype == DType::kFP8) {
    const Tensor rounded = arena.alloc(DType::kFP8, activated.rows, activated.cols);
    quantise_rows(gpu, activated, rounded);
    activated = rounded;
  }
  const Tensor outputs = multiply(false, activated, op.down, op.out.cols);
  gpu.launch(op.down_bias ? weighted_sum_kernel<true> : weighted_sum_kernel<false>,
             {static_cast<unsigned>(op.out.rows), std::min<int>(256, round_up(op.out.cols / 8, 32))},
             {outputs,
              sorted.row_of_assignment.row<int32_t>(),
              op.weights.row<float>(),
              static_cast<int>(op.experts.cols),
              op.shared,
              op.shared_gate,
              op.scale,
              static_cast<int>(op.out.cols),
              op.out,
              op.experts.row<int32_t>(),
              {op.down_bias.row<const bf16>(), op.out.cols}});
}

void register_experts(Device& device) { device.register_op(routed_experts); }

}  // namespace draftsmith::cuda
