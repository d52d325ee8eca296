// Hopper's grouped matmul of routed experts: a persistent, warp-specialised kernel on wgmma.
#include "backend/cuda/device/expert_matmul.cuh"
#include "backend/cuda/sm90/expert_wgmma.cuh"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/tensor_map.h"
#include "backend/cuda/sm90/wgmma.cuh"

namespace draftsmith::cuda::sm90 {
namespace {

constexpr int kStages = 4;
constexpr int kProducerRegisters = 56;
constexpr int kStagingBytes = 2048;
// The weights of a stage are two halves: the gate and up rows of 128 features, or else 256 consecutive features.
using Half = Tile<128, 64>;
using Tokens = Tile<kMaxTileRows, 64>;
constexpr int kStageBytes = 2 * Half::kBytes + Tokens::kBytes;

struct Stages {
  static constexpr int kBytes = kStages * kStageBytes + kConsumerWarps * kStagingBytes + Ring<kStages>::kBytes;
  uint32_t base;

  __device__ Half weights(unsigned item) const { return {base + Ring<kStages>::stage(item) * kStageBytes}; }
  __device__ Tokens tokens(unsigned item) const { return {(weights(item) + 2).base}; }
  __device__ uint32_t staging(int warp) const { return base + kStages * kStageBytes + warp * kStagingBytes; }
  __device__ Ring<kStages> ring() const { return {staging(kConsumerWarps)}; }
};

// Calls body(tile, first feature) for this thread block's share of the work. Each tile is loaded one turn early.
template <bool kGated, typename Body>
__device__ void for_each_own_tile(const ExpertView& view, Body body) {
  ExpertWork<kGated ? 128 : 256> work(view);
  for (ExpertTile next = work.tile(view); work.is_left();) {
    const ExpertTile tile = next;
    const int feature = work.first_feature();
    work.advance();
    next = work.tile(view);
    body(tile, feature);
  }
}

// The TMA brings the weights. It cannot gather rows, so all the producer's threads copy the tokens.
template <bool kGated>
__device__ void produce(const ExpertView& view, const CUtensorMap& weight_map, const Stages& stages) {
  constexpr int kRowsPerThread = kMaxTileRows / 16;
  const Ring<kStages> ring = stages.ring();
  const int row = threadIdx.x % kWarpgroup / 8;
  const int chunk = threadIdx.x % 8;
  unsigned item = 0;
  for_each_own_tile<kGated>(view, [&](const ExpertTile& tile, int feature) {
    int x_rows[kRowsPerThread];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) x_rows[i] = view.x_row(tile.first + min(16 * i + row, tile.rows - 1));
    const int weight_row = view.weight_row<kGated>(tile.expert, 0, feature);
    for (int offset = 0; offset < view.depth; offset += 128, ++item) {
      ring.wait_until_free(item);
      if (threadIdx.x == kConsumerThreads) {
        ring.acquire(item, 2 * Half::kBytes);
        ring.copy(item, stages.weights(item), weight_map, weight_row, offset / 2);
        ring.copy(item, stages.weights(item) + 1, weight_map, weight_row + (kGated ? view.features : 128), offset / 2);
      }
      const std::byte* from = view.x + min(offset + 16 * chunk, view.depth - 16);
      const uint32_t to = stages.tokens(item).chunk(row, chunk);
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) {
        if (16 * i < tile.rows)
          copy_async(to + 2048 * i, from + x_rows[i] * view.x_stride, offset + 16 * chunk < view.depth);
      }
      ring.announce_own_copies(item);
    }
  });
  wait_for_own_copies();
}

// Multiplies over the whole depth, with the narrowest wgmma that covers `rows` tokens.
template <bool kGated, bool kFp8, int kTokens = kMaxTileRows>
__device__ void multiply_tile(Strip<kMaxTileRows> (&strips)[2], const Stages& stages, unsigned item, int blocks,
                              int rows) {
  if constexpr (kTokens > 16) {
    if (rows <= kTokens - 16) return multiply_tile<kGated, kFp8, kTokens - 16>(strips, stages, item, blocks, rows);
  }
  // Without a gate, each strip takes every other group of eight rows, so that a warp's features are consecutive.
  constexpr uint64_t kSkipGroups = kGated ? 0 : uint64_t{1024 >> 4} << 32;
  constexpr int kStripOffset = kGated ? Half::kBytes : 1024;
  const int own_offset = warpgroup_index() * (kGated ? Half::kBytes / 2 : Half::kBytes);
  const Ring<kStages> ring = stages.ring();
#pragma unroll 1
  for (int block = 0; block < blocks; ++block, ++item) {
    ring.wait(item);
    fence_for_async_units();
    begin_matmul();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
#pragma unroll
      for (int s = 0; s < 2; ++s) {
        multiply_tokens<kFp8, kTokens>(
            strips[s], describe(stages.weights(item), own_offset + s * kStripOffset + 32 * step) + kSkipGroups,
            describe(stages.tokens(item), 32 * step), block + step);
      }
    }
    end_matmul();
    finish_matmuls<1>();
    if (block > 0) ring.release(item - 1);
  }
  finish_matmuls<0>(strips[0], strips[1]);
  ring.release(item - 1);
}

template <bool kGated, bool kFp8, ops::Glu kGlu>
__global__ void __launch_bounds__(kThreads, 1)
    expert_matmul_kernel(const __grid_constant__ ExpertView view, const __grid_constant__ CUtensorMap weight_map) {
  const Stages stages{dynamic_shared_memory()};
  if (threadIdx.x == 0) stages.ring().initialise(kWarpgroup + 1);
  __syncthreads();
  if (is_producer()) {
    give_up_registers<kProducerRegisters>();
    produce<kGated>(view, weight_map, stages);
  } else {
    take_registers<kProducerRegisters>();
    using Output = ExpertOutput<kGated, kFp8, kGlu, kMaxTileRows>;
    const int blocks = (view.depth + 127) / 128;
    Strip<kMaxTileRows> strips[2] = {};
    unsigned item = 0;
    for_each_own_tile<kGated>(view, [&](const ExpertTile& tile, int feature) {
      const Output output(view, tile, feature + warp_index() * Output::kFeatures);
      multiply_tile<kGated, kFp8>(strips, stages, item, blocks, __shfl_sync(kWholeWarp, tile.rows, 0));
      item += blocks;
      output.write(view, strips, stages.staging(warp_index()), [](auto slot, const Fragment& matrices) {
        store_matrices<true>(slot(lane_index() / 8, lane_index() % 8), matrices);
      });
    });
  }
}

void launch_expert_matmul(CudaDevice& gpu, const ExpertMatmul& op) {
  const ExpertView view(op);
  // The TMA only moves bytes, so FP8 weights are described to it as half as many BF16 values.
  const Tensor weights{op.weights.data, DType::kBF16, op.weights.rows, view.depth / 2, view.weight_stride / 2};
  gpu.launch(DS_EXPERT_KERNEL(expert_matmul_kernel, op),
             {static_cast<unsigned>(gpu.multiprocessors()), kThreads, Stages::kBytes}, view,
             panel_map(gpu, weights, Half::kRows, CU_TENSOR_MAP_L2_PROMOTION_L2_256B));
}

void routed_experts(CudaDevice& gpu, const ops::RoutedExperts& op) {
  run_routed_experts(gpu, op, {kMaxTileRows, launch_expert_matmul});
}

}  // namespace

void register_experts(Device& device) { device.register_op(routed_experts); }

}  // namespace draftsmith::cuda::sm90
