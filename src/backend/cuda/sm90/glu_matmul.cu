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
constexpr int kDepth = 64;  // of a stage, in BF16 values or in pairs of FP8 values
constexpr int kStages = 4;
constexpr int kBandTiles = 4;  // the height of a band of rows, in tiles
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

struct Operands {
  Tiling tiling;
  int depth_tiles;
  Rows<bf16> out;
  const float* row_scales;  // only in FP8
  const float* col_scales;
};

// Transposes a 4 by 4 matrix of which each of four neighbouring lanes holds one row.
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

// A lane has accumulators in four rows of its warp's strips.
constexpr int kLaneRows = 2 * kStrips;
__device__ int row_in_warp(int lane_row) { return lane_row / 2 * 64 + Sums::row(lane_row % 2 * 2); }

// Holds the scales of FP8 operands for a warp's part of a tile. Each lane has a share of the columns' scales.
struct TileScales {
  float of_rows[kLaneRows];
  float2 of_pairs[3];

  __device__ void load(const Operands& p, int first_row, int first_col) {
#pragma unroll
    for (int lane_row = 0; lane_row < kLaneRows; ++lane_row)
      of_rows[lane_row] = p.row_scales[min(first_row + row_in_warp(lane_row), p.tiling.rows - 1)];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const int col = 2 * (32 * i + lane_index());
      const int weight_row = col < kTileCols ? first_col + col : p.tiling.cols + first_col + col - kTileCols;
      of_pairs[i] = *reinterpret_cast<const float2*>(p.col_scales + min(weight_row, 2 * p.tiling.cols - 2));
    }
  }
  // Returns the scales of this lane's two columns in a group of eight. The whole warp must call it.
  __device__ float2 of_group(int group) const {
    const int holder = group % 8 * 4 + lane_index() % 4;
    return {__shfl_sync(kWholeWarp, of_pairs[group / 8].x, holder),
            __shfl_sync(kWholeWarp, of_pairs[group / 8].y, holder)};
  }
};

// The gate and up are rounded to BF16 first, as a Matmul rounds them. The four lanes that share a row then trade their
// pairs of columns from four groups, so that each stores the 16 bytes of one group.
template <ops::Glu kGlu, bool kFp8>
__device__ void write_outputs(const Sums (&sums)[kStrips], const TileScales& scales, const Operands& p, int first_row,
                              int first_col) {
#pragma unroll
  for (int first = 0; first < kGroups; first += 4) {
    uint32_t outputs[kLaneRows][4]{};
#pragma unroll
    for (int group = first; group < min(first + 4, kGroups); ++group) {
      const float2 gate_scales = kFp8 ? scales.of_group(group) : float2{1, 1};
      const float2 up_scales = kFp8 ? scales.of_group(kGroups + group) : float2{1, 1};
#pragma unroll
      for (int lane_row = 0; lane_row < kLaneRows; ++lane_row) {
        const auto rounded = [&](int of_group, float2 col_scales) {
          const float* pair = sums[lane_row / 2].sums[of_group] + lane_row % 2 * 2;
          const float row_scale = kFp8 ? scales.of_rows[lane_row] : 1;
          // The scales apply in cuBLASLt's order, so that a result does not depend on which kernel ran.
          return pack(pair[0] * col_scales.x * row_scale, pair[1] * col_scales.y * row_scale);
        };
        const uint32_t gates = rounded(group, gate_scales);
        const uint32_t ups = rounded(kGroups + group, up_scales);
        outputs[lane_row][group - first] =
            pack(glu<kGlu>(low_of(gates), low_of(ups)), glu<kGlu>(high_of(gates), high_of(ups)));
      }
    }
    const int col = first_col + (first + lane_index() % 4) * 8;
    const bool is_inside = col < min(first_col + kTileCols, p.tiling.cols);
#pragma unroll
    for (int lane_row = 0; lane_row < kLaneRows; ++lane_row) {
      const uint4 values = transpose_in_quad(outputs[lane_row]);
      const int row = first_row + row_in_warp(lane_row);
      if (is_inside && row < p.tiling.rows) *reinterpret_cast<uint4*>(p.out[row] + col) = values;
    }
  }
}

template <ops::Glu kGlu, bool kFp8>
__global__ void __cluster_dims__(2) __launch_bounds__(kThreads, 1)
    glu_matmul_kernel(const __grid_constant__ CUtensorMap input_map, const __grid_constant__ CUtensorMap weight_map,
                      const __grid_constant__ Operands p) {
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
      p.tiling.for_each_own([&](int first_row, int first_col) {
        for (int depth = 0; depth < p.depth_tiles * kDepth; depth += kDepth, ++item) {
          ring.acquire(item, kStageBytes);
          ring.copy_to_pair(item, weights_of(item) + index_in_pair(), weight_map,
                            index_in_pair() * p.tiling.cols + first_col, depth);
          ring.copy(item, inputs_of(item), input_map, first_row, depth);
        }
      });
    }
  } else {
    take_registers<kProducerRegisters>();
    const int own_row = warpgroup_index() * kStrips * 64;
    p.tiling.for_each_own([&](int first_row, int first_col) {
      const int warp_row = first_row + own_row + warp_index() % 4 * 16;
      TileScales scales;
      if constexpr (kFp8) scales.load(p, warp_row, first_col);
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
            multiply_step<kFp8>(sums[strip], describe(inputs, strip * 64 * 128 + step * 32),
                                describe(weights_of(item), step * 32), done > 0 || step > 0);
          }
        }
        end_matmul();
        finish_matmuls<1>(sums[0], sums[1]);
        if (done > 0) ring.release_in_pair(item - 1);
        ++item;
      } while (++done < p.depth_tiles);
      finish_matmuls<0>(sums[0], sums[1]);
      ring.release_in_pair(item - 1);
      write_outputs<kGlu, kFp8>(sums, scales, p, warp_row, first_col);
    });
  }
  // A block's shared memory must outlive its partner's last release.
  sync_pair();
}

// The TMA and the tiles see two FP8 values as one of 16 bits.
Tensor in_16_bits(const Tensor& x) {
  return x.dtype == DType::kFP8 ? Tensor{x.data, DType::kBF16, x.rows, x.cols / 2, x.stride / 2} : x;
}

template <ops::Glu kGlu>
void launch_for(CudaDevice& gpu, const ops::GluMatmul& op) {
  const Tiling tiling{static_cast<int>(op.out.rows), static_cast<int>(op.out.cols)};
  const Tensor x = in_16_bits(op.x);
  const unsigned pairs = std::min(tiling.tiles(), gpu.multiprocessors() / 2);
  gpu.launch_early(op.x.dtype == DType::kFP8 ? glu_matmul_kernel<kGlu, true> : glu_matmul_kernel<kGlu, false>,
                   {2 * pairs, kThreads, kStages * kStageBytes + OperandRing::kBytes}, panel_map(gpu, x, kBlockRows),
                   panel_map(gpu, in_16_bits(op.gate_up), kTileCols, CU_TENSOR_MAP_L2_PROMOTION_L2_256B),
                   {tiling, static_cast<int>(ceil_div(x.cols, kDepth)), op.out, op.x.scales, op.gate_up.scales});
}

void glu_matmul(CudaDevice& gpu, const ops::GluMatmul& op) {
  (op.glu == ops::Glu::kGeGlu ? launch_for<ops::Glu::kGeGlu> : launch_for<ops::Glu::kSwiGlu>)(gpu, op);
}

}  // namespace

// The kernel pays if the output fills nine tenths of its waves. Below that, cuBLASLt's many tile shapes are faster.
bool glu_matmul_pays(const CudaDevice& gpu, int64_t rows, int64_t cols) {
  const int64_t slots =
      round_up(Tiling{static_cast<int>(rows), static_cast<int>(cols)}.tiles(), gpu.multiprocessors() / 2);
  return cols % 8 == 0 && 10 * rows * cols >= 9 * slots * kTileRows * kTileCols;
}

void register_glu_matmul(Device& device) { device.register_op(glu_matmul); }

}  // namespace draftsmith::cuda::sm90
