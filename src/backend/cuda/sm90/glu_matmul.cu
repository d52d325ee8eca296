#include <algorithm>

#include "backend/cuda/device/glu.cuh"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"
#include "ops/glu_matmul.h"

// A cluster of two thread blocks computes tiles of 512 rows by 88 outputs, and each block has half of the rows. One
// block loads the gate's weights and the other up's, and the TMA multicasts them to both. With this width, the 27B's
// 17,408 outputs make three full waves on the 132 multiprocessors of an H100 or H200.
namespace draftsmith::cuda::sm90 {
namespace {

constexpr int kStrips = 2;  // for each consumer warpgroup
constexpr int kBlockRows = 2 * kStrips * 64;
constexpr int kTileRows = 2 * kBlockRows;
constexpr int kTileCols = 88;
constexpr int kGroups = kTileCols / 8;
constexpr int kDepth = 64;
constexpr int kStages = 4;
constexpr int kBandTiles = 4;
constexpr int kProducerRegisters = 40;

using Inputs = Tile<kBlockRows, kDepth>;
using Weights = Tile<kTileCols, kDepth>;
using Sums = Strip<2 * kTileCols>;  // the gate's columns, then up's
using OperandRing = Ring<kStages, false, 2 * kConsumerThreads>;
constexpr int kStageBytes = Inputs::kBytes + 2 * Weights::kBytes;

struct Tiling {
  int rows;
  int cols;
  int row_tiles = static_cast<int>(ceil_div(rows, kTileRows));
  int col_tiles = static_cast<int>(ceil_div(cols, kTileCols));

  __host__ __device__ int tiles() const { return row_tiles * col_tiles; }

  // Calls body(this block's first row, the first column) for each of its cluster's tiles. The tiles cover one band of
  // rows after another, so that a band's inputs stay in the L2 cache while the weights stream past.
  template <typename Body>
  __device__ void for_each_own(Body body) const {
    for (int tile = blockIdx.x / 2; tile < tiles(); tile += gridDim.x / 2) {
      const int band_start = tile / (kBandTiles * col_tiles) * kBandTiles;
      const int height = min(kBandTiles, row_tiles - band_start);
      const int in_band = tile - band_start * col_tiles;
      body((band_start + in_band % height) * kTileRows + index_in_pair() * kBlockRows, in_band / height * kTileCols);
    }
  }
};

// Transposes four values among each four lanes, so that lane i receives all their values i.
__device__ uint4 transpose_in_quad(uint32_t (&values)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit) {
    const bool is_upper = (lane_index() & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const uint32_t received = __shfl_xor_sync(kWholeWarp, is_upper ? values[low] : values[low | bit], bit);
      values[low] = is_upper ? received : values[low];
      values[low | bit] = is_upper ? values[low | bit] : received;
    }
  }
  return {values[0], values[1], values[2], values[3]};
}

// Four lanes share four rows of the warp's strips. They trade their pairs of columns, so that each stores a chunk of 16
// bytes. The chunks are numbered along one row after another.
template <ops::Glu kGlu>
__device__ void write_outputs(const Sums (&sums)[kStrips], const Rows<bf16>& out, const Tiling& tiling, int first_row,
                              int first_col) {
  const auto own_pair = [&](int chunk) {
    const int line = chunk / kGroups;
    const auto rounded = [&](int group) {
      const float* pair = sums[line / 2].sums[group] + line % 2 * 2;
      return pack(pair[0], pair[1]);
    };
    const uint32_t gates = rounded(chunk % kGroups);
    const uint32_t ups = rounded(kGroups + chunk % kGroups);
    return pack(glu<kGlu>(low_of(gates), low_of(ups)), glu<kGlu>(high_of(gates), high_of(ups)));
  };
#pragma unroll
  for (int first = 0; first < 2 * kStrips * kGroups; first += 4) {
    uint32_t pairs[4] = {own_pair(first), own_pair(first + 1), own_pair(first + 2), own_pair(first + 3)};
    const uint4 values = transpose_in_quad(pairs);
    const int chunk = first + lane_index() % 4;
    const int line = chunk / kGroups;
    const int row = first_row + line / 2 * 64 + Sums::row(line % 2 * 2);
    const int col = first_col + chunk % kGroups * 8;
    if (row < tiling.rows && col < tiling.cols) *reinterpret_cast<uint4*>(out[row] + col) = values;
  }
}

template <ops::Glu kGlu>
__global__ void __cluster_dims__(2) __launch_bounds__(kThreads, 1)
    glu_matmul_kernel(const __grid_constant__ CUtensorMap input_map, const __grid_constant__ CUtensorMap weight_map,
                      Tiling tiling, int depth_tiles, Rows<bf16> out) {
  const OperandRing ring{dynamic_shared_memory() + kStages * kStageBytes};
  const auto inputs_of = [&](unsigned item) {
    return Inputs{dynamic_shared_memory() + ring.stage(item) * kStageBytes};
  };
  const auto weights_of = [&](unsigned item) { return Weights{inputs_of(item).end()}; };
  if (threadIdx.x == 0) ring.initialise();
  sync_pair();
  await_earlier_kernels();

  unsigned item = 0;
  if (is_producer()) {
    give_up_registers<kProducerRegisters>();
    if (threadIdx.x == kConsumerThreads) {
      tiling.for_each_own([&](int first_row, int first_col) {
        for (int depth = 0; depth < depth_tiles * kDepth; depth += kDepth, ++item) {
          ring.acquire(item, kStageBytes);
          ring.copy_to_pair(item, weights_of(item) + index_in_pair(), weight_map,
                            index_in_pair() * tiling.cols + first_col, depth);
          ring.copy(item, inputs_of(item), input_map, first_row, depth);
        }
      });
    }
  } else {
    take_registers<kProducerRegisters>();
    const int own_row = warpgroup_index() * kStrips * 64;
    tiling.for_each_own([&](int first_row, int first_col) {
      Sums sums[kStrips];
      // As a do loop with pin() inside, this keeps ptxas from serialising the wgmma instructions (its warning C7515).
      int done = 0;
      do {
        const Inputs inputs{inputs_of(item).base + own_row * 128};
        ring.wait(item);
        pin(sums[0]);
        pin(sums[1]);
        begin_matmul();
#pragma unroll
        for (int step = 0; step < kDepth / 16; ++step) {
#pragma unroll
          for (int strip = 0; strip < kStrips; ++strip) {
            multiply_step(sums[strip], describe(inputs, strip * 64 * 128 + step * 32),
                          describe(weights_of(item), step * 32), done > 0 || step > 0);
          }
        }
        end_matmul();
        finish_matmuls<1>(sums[0], sums[1]);
        if (done > 0) ring.release_in_pair(item - 1);
        ++item;
      } while (++done < depth_tiles);
      finish_matmuls<0>(sums[0], sums[1]);
      ring.release_in_pair(item - 1);
      write_outputs<kGlu>(sums, out, tiling, first_row + own_row + warp_index() % 4 * 16, first_col);
    });
  }
  // A block's shared memory must outlive its partner's last release.
  sync_pair();
}

void glu_matmul(CudaDevice& gpu, const ops::GluMatmul& op) {
  const Tiling tiling{static_cast<int>(op.out.rows), static_cast<int>(op.out.cols)};
  const unsigned pairs = std::min(tiling.tiles(), gpu.multiprocessors() / 2);
  gpu.launch_early(
      op.glu == ops::Glu::kGeGlu ? glu_matmul_kernel<ops::Glu::kGeGlu> : glu_matmul_kernel<ops::Glu::kSwiGlu>,
      {2 * pairs, kThreads, kStages * kStageBytes + OperandRing::kBytes}, panel_map(gpu, op.x, kBlockRows),
      panel_map(gpu, op.gate_up, kTileCols, CU_TENSOR_MAP_L2_PROMOTION_L2_256B), tiling, blocks_for(op.x.cols, kDepth),
      op.out);
}

}  // namespace

// cuBLASLt has tiles for every shape, so it is faster wherever this kernel would leave much of its waves empty.
bool glu_matmul_pays(const CudaDevice& gpu, int64_t rows, int64_t cols) {
  const int64_t slots =
      round_up(Tiling{static_cast<int>(rows), static_cast<int>(cols)}.tiles(), gpu.multiprocessors() / 2);
  return cols % 8 == 0 && 10 * rows * cols >= 9 * slots * kTileRows * kTileCols;
}

void register_glu_matmul(Device& device) { device.register_op(glu_matmul); }

}  // namespace draftsmith::cuda::sm90
