// The portable grouped matmul of routed experts, as a persistent kernel on mma.sync.
#include "backend/cuda/device/expert_matmul.cuh"

namespace draftsmith::cuda {
namespace {

// A thread block multiplies 128 rows of weights by one tile. Its warps are four along the weights by two along the
// tokens. Each of three stages holds 128 bytes of depth.
constexpr int kThreads = 256;
constexpr int kStages = 3;
using Operand = Tile<128, 64>;
template <bool kGated>
constexpr int kFeatures = kGated ? 64 : 128;
// Only sm_90 and sm_100 have the shared memory for two thread blocks. The other cards can give one more registers.
#if __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kResidentBlocks = 2;
#else
constexpr int kResidentBlocks = 1;
#endif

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

// Copies the operands of this thread block's tiles, one stage at a time. It runs ahead into the next tile, so the
// pipeline stays full on cards that have room for only one thread block on each multiprocessor.
template <bool kGated>
class StageLoader {
 public:
  __device__ StageLoader(const ExpertView& view, const ExpertWork<kFeatures<kGated>>& work) : work_(work) {
    begin_tile(view);
  }

  // Each thread copies one 16-byte chunk of four rows of each operand.
  __device__ void start_copies(const ExpertView& view, const Operand& stage) {
    if (work_.is_left()) {
      const int offset = min(offset_ + 16 * chunk(), view.depth - 16);
      const bool is_real = offset_ + 16 * chunk() < view.depth;
      const uint32_t to = stage.chunk(row(), chunk());
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        copy_async(to + 4096 * i, view.weights + weight_rows_[i] * view.weight_stride + offset, is_real);
        if (x_rows_[i] >= 0)
          copy_async(to + Operand::kBytes + 4096 * i, view.x + x_rows_[i] * view.x_stride + offset, is_real);
      }
      offset_ += 128;
      if (offset_ >= view.depth) {
        work_.advance();
        begin_tile(view);
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

 private:
  __device__ static int row() { return threadIdx.x / 8; }
  __device__ static int chunk() { return threadIdx.x % 8; }

  // The weights' rows are ordered as ExpertOutput expects them.
  __device__ void begin_tile(const ExpertView& view) {
    if (!work_.is_left()) return;
    const ExpertTile tile = work_.tile(view);
    const int feature = work_.first_feature() + (kGated ? row() % 16 : row() % 8 + row() / 16 * 8 + row() / 8 % 2 * 16);
    offset_ = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weight_rows_[i] = view.weight_row<kGated>(tile.expert, row() / 16, feature + i * kFeatures<kGated> / 4);
      x_rows_[i] = 32 * i + row() < tile.rows ? view.x_row(tile.first + 32 * i + row()) : -1;
    }
  }

  ExpertWork<kFeatures<kGated>> work_;
  int offset_;
  int weight_rows_[4];
  int x_rows_[4];
};

template <bool kGated, bool kFp8, ops::Glu kGlu>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) expert_matmul_kernel(ExpertView view) {
  using Output = ExpertOutput<kGated, kFp8, kGlu, 64>;
  const auto stage_of = [](int index) { return Operand{dynamic_shared_memory()} + 2 * (index % kStages); };
  ExpertWork<kFeatures<kGated>> work(view);
  StageLoader<kGated> loader(view, work);
#pragma unroll 1
  for (int index = 0; index < kStages - 1; ++index) loader.start_copies(view, stage_of(index));

  for (int index = 0; work.is_left(); work.advance()) {
    const ExpertTile tile = work.tile(view);
    const int half = (tile.rows + 31) / 32 * 16;
    const int first_token = warp_index() / 4 * half;
    const ExpertTile own{tile.expert, tile.first + first_token, min(half, tile.rows - first_token)};
    const Output output(view, own, work.first_feature() + warp_index() % 4 * Output::kFeatures);
    Strip<64> strips[2] = {};
    for (int offset = 0; offset < view.depth; offset += 128, ++index) {
      asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
      __syncthreads();
      loader.start_copies(view, stage_of(index + kStages - 1));
      const Operand weights{stage_of(index).base + warp_index() % 4 * 32 * 128};
      const Operand x{stage_of(index).end() + first_token * 128};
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
    // The output passes through the stage that was read last, which is not refilled before the next barrier.
    __syncthreads();
    output.write(view, strips, stage_of(index - 1).base + warp_index() * Output::kStagingBytes,
                 [](auto slot, const Fragment& matrices) {
#pragma unroll
                   for (int m = 0; m < 4; ++m)
                     *shared_pointer<uint32_t>(slot(m, lane_index() / 4) + lane_index() % 4 * 4) =
                         transposed(matrices.pairs[m]);
                 });
  }
}

// Where only one thread block is resident, the grid runs as two equal waves.
void launch_expert_matmul(CudaDevice& gpu, const ExpertMatmul& op) {
  gpu.launch(DS_EXPERT_KERNEL(expert_matmul_kernel, op),
             {static_cast<unsigned>(2 * gpu.multiprocessors()), kThreads, 2 * kStages * Operand::kBytes},
             ExpertView(op));
}

}  // namespace

ExpertKernel portable_expert_kernel() { return {Operand::kRows, launch_expert_matmul}; }

}  // namespace draftsmith::cuda
