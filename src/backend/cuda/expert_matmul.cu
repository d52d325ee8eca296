// The portable grouped matmul of routed experts, on mma.sync.
#include "backend/cuda/device/expert_matmul.cuh"

namespace draftsmith::cuda {
namespace {

// A thread block multiplies 128 rows of weights by one tile. Its warps are four along the weights by two along the
// tokens. Each of three stages holds 128 bytes of depth.
constexpr int kThreads = 256;
constexpr int kStages = 3;
using Operand = Tile<128, 64>;

__device__ uint32_t transposed(uint32_t matrix) {
  uint32_t result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(matrix));
  return result;
}

// Adds one stage for the warp's first kSteps · 16 tokens.
template <bool kFp8, int kSteps>
__device__ void multiply_stage(Strip<64> (&strips)[2], const Operand& weights, const Operand& x) {
#pragma unroll
  for (int depth = 0; depth < 4; ++depth) {
    const Fragment left[2] = {load_left(weights, 0, depth), load_left(weights, 16, depth)};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Fragment right = load_right_transposed(x, 16 * step, depth);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        multiply_add_tokens<kFp8>(strips[i / 2].sums[2 * step + i % 2], left[i / 2], right.pairs[i % 2 * 2],
                                  right.pairs[i % 2 * 2 + 1]);
      }
    }
  }
}

template <bool kGated, bool kFp8>
__global__ void __launch_bounds__(kThreads, 2) expert_matmul_kernel(ExpertView view, int column_tiles) {
  using Output = ExpertOutput<kGated, kFp8, 64>;
  if (blockIdx.x / column_tiles >= *view.tile_count) return;
  const ExpertTile tile = view.tiles[blockIdx.x / column_tiles];
  const int first_feature = blockIdx.x % column_tiles * 4 * Output::kFeatures;
  const Operand stages{dynamic_shared_memory()};

  // Each thread copies one 16-byte chunk of four rows of each operand. The weights are ordered as Output expects.
  const int row = threadIdx.x / 8;
  const int chunk = threadIdx.x % 8;
  int weight_rows[4];
  int x_rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int feature = kGated ? row % 16 : row % 8 + row / 16 * 8 + row / 8 % 2 * 16;
    weight_rows[i] = view.weight_row<kGated>(tile.expert, row / 16, first_feature + i * Output::kFeatures + feature);
    x_rows[i] = 32 * i + row < tile.rows ? view.x_row(tile.first + 32 * i + row) : -1;
  }
  const auto start_copies = [&](int block) {
    const int offset = min(128 * block + 16 * chunk, view.depth - 16);
    const bool is_real = 128 * block + 16 * chunk < view.depth;
    const uint32_t to = (stages + block % kStages * 2).chunk(row, chunk);
    if (128 * block < view.depth) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        copy_async(to + 4096 * i, view.weights + weight_rows[i] * view.weight_stride + offset, is_real);
        if (x_rows[i] >= 0)
          copy_async(to + Operand::kBytes + 4096 * i, view.x + x_rows[i] * view.x_stride + offset, is_real);
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  for (int block = 0; block < kStages - 1; ++block) start_copies(block);

  const int half = (tile.rows + 31) / 32 * 16;
  const int first_token = warp_index() / 4 * half;
  const ExpertTile own{tile.expert, tile.first + first_token, min(half, tile.rows - first_token)};
  const Output output(view, own, first_feature + warp_index() % 4 * Output::kFeatures);
  Strip<64> strips[2] = {};
  for (int block = 0; 128 * block < view.depth; ++block) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    __syncthreads();
    start_copies(block + kStages - 1);
    const Operand stage = stages + block % kStages * 2;
    const Operand weights{stage.base + warp_index() % 4 * 32 * 128};
    const Operand x{stage.end() + first_token * 128};
    if (own.rows > 48) {
      multiply_stage<kFp8, 4>(strips, weights, x);
    } else if (own.rows > 32) {
      multiply_stage<kFp8, 3>(strips, weights, x);
    } else if (own.rows > 16) {
      multiply_stage<kFp8, 2>(strips, weights, x);
    } else if (own.rows > 0) {
      multiply_stage<kFp8, 1>(strips, weights, x);
    }
  }
  __syncthreads();
  output.write(
      view, strips, stages.base + warp_index() * Output::kStagingBytes, [](auto slot, const Fragment& matrices) {
#pragma unroll
        for (int m = 0; m < 4; ++m)
          *shared_pointer<uint32_t>(slot(m, lane_index() / 4) + lane_index() % 4 * 4) = transposed(matrices.pairs[m]);
      });
}

void launch_expert_matmul(CudaDevice& gpu, const ExpertMatmul& op) {
  const unsigned column_tiles = blocks_for(op.out.cols, op.gated ? 64 : 128);
  gpu.launch(DS_EXPERT_KERNEL(expert_matmul_kernel, op),
             {static_cast<unsigned>(op.tiles.rows) * column_tiles, kThreads, 2 * kStages * Operand::kBytes},
             ExpertView(op), column_tiles);
}

}  // namespace

ExpertKernel portable_expert_kernel() { return {Operand::kRows, launch_expert_matmul}; }

}  // namespace draftsmith::cuda
