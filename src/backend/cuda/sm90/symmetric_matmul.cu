#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"
#include "ops/matmul.h"

// A thread block computes one square of the lower triangle, and writes it and its mirror image. With squares of 192,
// sides of 4,096 and 5,120 fill the last wave of an H100's or H200's 132 multiprocessors.
namespace draftsmith::cuda::sm90 {
namespace {

constexpr int kSide = 192;
constexpr int kDepth = 64;
constexpr int kStages = 4;
constexpr int kWorkers = kSide / 64 * kWarpgroup;  // one more warp drives the TMA

using Square = Tile<kSide, kSide>;
using OperandRing = Ring<kStages, false, kWorkers>;
template <bool kTransposed>
using OperandTile = std::conditional_t<kTransposed, Tile<kDepth, kSide>, Tile<kSide, kDepth>>;
constexpr int kOperandBytes = 2 * kStages * OperandTile<false>::kBytes;

struct Output {
  Rows<__half> out;
  Rows<const __half> addend;
  int side;
  float scale;
  float addend_scale;
  float diagonal;
};

__device__ void sync_workers() { asm volatile("bar.sync 1, %0;" ::"n"(kWorkers) : "memory"); }

// The sums start from the addend, so that reading it overlaps the first copies.
__device__ void start_sums(Strip<kSide>& sums, const Output& p, int first_row, int first_col) {
  const float factor = p.addend_scale / p.scale;
#pragma unroll
  for (int group = 0; group < sums.kGroups; ++group) {
#pragma unroll
    for (int element = 0; element < 4; element += 2) {
      const int row = first_row + warp_index() * 16 + sums.row(element);
      const int col = first_col + sums.col(group, element);
      const float2 pair = p.addend && row < p.side && col < p.side
                              ? __half22float2(*reinterpret_cast<const __half2*>(p.addend[row] + col))
                              : float2{};
      sums.sums[group][element] = factor * pair.x;
      sums.sums[group][element + 1] = factor * pair.y;
    }
  }
}

// Rounds the sums to F16, and stores them in `square` and transposed in `image`.
__device__ void stage_results(Strip<kSide>& sums, const Output& p, float diagonal, const Square& square,
                              const Square& image) {
  const int first_row = warp_index() * 16;
  sums.for_each([&](float& sum, int group, int element) {
    sum = p.scale * sum + (first_row + sums.row(element) == sums.col(group, element) ? diagonal : 0);
  });
  const int lane = lane_index();
#pragma unroll
  for (int step = 0; step < kSide / 16; ++step) {
    Fragment values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = sums.sums[2 * step + i / 2] + i % 2 * 2;
      const __half2 rounded = __floats2half2_rn(pair[0], pair[1]);
      values.pairs[i] = reinterpret_cast<const uint32_t&>(rounded);
    }
    store_matrices<false>(square.chunk(first_row + lane % 16, 2 * step + lane / 16), values);
    store_matrices<true>(image.chunk(16 * step + lane / 16 * 8 + lane % 8, first_row / 8 + lane / 8 % 2), values);
  }
}

__device__ void write_square(const Square& square, const Output& p, int first_row, int first_col) {
  constexpr int kChunks = kSide / 8;
  const int chunk = threadIdx.x % kChunks;
  const int col = first_col + chunk * 8;
#pragma unroll
  for (int row = threadIdx.x / kChunks; row < kSide; row += kWorkers / kChunks) {
    if (first_row + row < p.side && col < p.side)
      *reinterpret_cast<uint4*>(p.out[first_row + row] + col) = *shared_pointer<const uint4>(square.chunk(row, chunk));
  }
}

// A square on the diagonal takes its upper triangle from its own mirror image.
__device__ void mirror_within(const Square& square, const Square& image) {
  for (int index = threadIdx.x; index < kSide * kSide / 8; index += kWorkers) {
    const int row = index / (kSide / 8);
    const int chunk = index % (kSide / 8);
    if (chunk * 8 + 7 <= row) continue;
    uint4 values = *shared_pointer<const uint4>(square.chunk(row, chunk));
    const uint4 mirrored = *shared_pointer<const uint4>(image.chunk(row, chunk));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (chunk * 8 + i > row) reinterpret_cast<__half*>(&values)[i] = reinterpret_cast<const __half*>(&mirrored)[i];
    }
    *shared_pointer<uint4>(square.chunk(row, chunk)) = values;
  }
  sync_workers();
}

// If kTransposed, the sum runs down the operands' columns.
template <bool kTransposed>
__global__ void __launch_bounds__(kWorkers + 32, 1)
    symmetric_kernel(const __grid_constant__ CUtensorMap a_map, const __grid_constant__ CUtensorMap b_map, Output p,
                     int depth_tiles) {
  const OperandTile<kTransposed> tiles{dynamic_shared_memory()};
  const OperandRing ring{tiles.base + kOperandBytes};
  if (threadIdx.x == 0) ring.initialise();
  __syncthreads();
  int square_row = 0;
  int square_col = blockIdx.x;
  while (square_col > square_row) square_col -= ++square_row;
  const int first_row = square_row * kSide;
  const int first_col = square_col * kSide;

  const int warpgroup = warpgroup_index();
  if (warpgroup == kWorkers / kWarpgroup) {
    for (int item = 0; item < depth_tiles && lane_index() == 0; ++item) {
      const auto copy = [&](int operand, const CUtensorMap& map, int first) {
        ring.copy(item, tiles + (2 * ring.stage(item) + operand), map, kTransposed ? item * kDepth : first,
                  kTransposed ? first : item * kDepth);
      };
      ring.acquire(item, 2 * tiles.kBytes);
      copy(0, a_map, first_row);
      copy(1, b_map, first_col);
    }
    return;
  }

  Strip<kSide> sums;
  start_sums(sums, p, first_row, first_col);
  // As a do loop with pin() inside, this keeps ptxas from serialising the wgmma instructions (its warning C7515).
  int item = 0;
  do {
    // In either layout, a warpgroup's 64 output rows take 64 lines of 128 bytes.
    const OperandTile<kTransposed> a{(tiles + 2 * ring.stage(item)).base + warpgroup * 64 * 128};
    const OperandTile<kTransposed> b = tiles + (2 * ring.stage(item) + 1);
    constexpr int kStepBytes = kTransposed ? 16 * 128 : 32;
    ring.wait(item);
    pin(sums);
    begin_matmul();
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step)
      add_f16_step<kTransposed>(sums, describe(a, step * kStepBytes), describe(b, step * kStepBytes));
    end_matmul();
    finish_matmuls<1>(sums);
    if (item > 0) ring.release(item - 1);
  } while (++item < depth_tiles);
  finish_matmuls<0>(sums);

  const Square square{tiles.base};
  sync_workers();
  stage_results(sums, p, square_row == square_col ? p.diagonal : 0, square, square + 1);
  sync_workers();
  if (square_row == square_col) mirror_within(square, square + 1);
  write_square(square, p, first_row, first_col);
  if (square_row != square_col) write_square(square + 1, p, first_col, first_row);
}

void symmetric_matmul(CudaDevice& gpu, const ops::SymmetricMatmul& symmetric) {
  const ops::Matmul& op = symmetric.matmul;
  DS_CHECK(op.out.dtype == DType::kF16);
  const unsigned squares = blocks_for(op.out.rows, kSide);
  const int box_rows = op.a_is_transposed() ? kDepth : kSide;
  gpu.launch(op.a_is_transposed() ? symmetric_kernel<true> : symmetric_kernel<false>,
             {squares * (squares + 1) / 2, kWorkers + 32, kOperandBytes + OperandRing::kBytes},
             panel_map(gpu, op.a, box_rows), panel_map(gpu, op.b, box_rows),
             {op.out, op.addend, static_cast<int>(op.out.rows), op.scale, op.addend_scale, symmetric.diagonal},
             blocks_for(op.depth(), kDepth));
}

}  // namespace

void register_symmetric_matmul(Device& device) { device.register_op(symmetric_matmul); }

}  // namespace draftsmith::cuda::sm90
