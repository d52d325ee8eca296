// Hopper's FP8 matmul of an MLP's gate and up projections, with SwiGLU in its epilogue. It writes half of what the plain
// matmul does, and the next kernel reads half. Each cluster of two thread blocks shares its weights by multicast.
#include <cstdlib>  //TRY

#include "backend/cuda/quantise.h"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"
#include "ops/swiglu_matmul.h"

namespace draftsmith::cuda::sm90 {
namespace {

constexpr int kStages = 4;
constexpr int kCluster = 2;
constexpr int kTileRows = 128;
constexpr int kTileFeatures = 128;
// A stage holds 128 bytes of depth for the tokens, the gate's weights and the up projection's.
using Operands = Tile<128, 64>;
using Staging = Tile<kTileRows, kTileFeatures>;
constexpr int kStageBytes = 3 * Operands::kBytes;

// A ring whose buffers are free once the consumers of both thread blocks have read them.
struct ClusterRing : Ring<kStages, false, kCluster * kConsumerThreads> {
  __device__ void multicast(unsigned item, const Operands& to, const CUtensorMap& map, int row, int col) const {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to.base),
        "l"(&map), "r"(col), "r"(row), "r"(filled(item)), "h"(uint16_t{(1 << kCluster) - 1})
        : "memory");
  }
  __device__ void release(unsigned item) const {
    if (lane_index() >= kCluster) return;
    asm volatile(
        "{\n.reg .b32 barrier;\nmapa.shared::cluster.u32 barrier, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [barrier];\n}" ::"r"(read(item)),
        "r"(lane_index())
        : "memory");
  }
};

struct Stages {
  static constexpr int kBytes = kStages * kStageBytes + Staging::kBytes + ClusterRing::kBytes;
  uint32_t base;

  __device__ Operands tokens(unsigned item) const { return {base + ClusterRing::stage(item) * kStageBytes}; }
  __device__ Operands weights(unsigned item) const { return tokens(item) + 1; }
  __device__ Staging staging() const { return {base + kStages * kStageBytes}; }
  __device__ ClusterRing ring() const { return {{staging().end()}}; }
};

struct Problem {
  Rows<bf16> out;
  const float* row_scales;
  const float* weight_scales;
  int rows, features, depth_blocks;
  int band;  // the clusters' row tiles that stay in the L2 cache while all the weights pass by
  int lag;   //TRY

  // Calls body(first row, first feature) for this thread block's share of the tiles.
  template <typename Body>
  __device__ void for_each_own_tile(Body body) const {
    const int down = (rows + kCluster * kTileRows - 1) / (kCluster * kTileRows);
    const int across = (features + kTileFeatures - 1) / kTileFeatures;
#pragma unroll 1
    for (int tile = blockIdx.x / kCluster; tile < down * across; tile += gridDim.x / kCluster) {
      const int first = tile / (band * across) * band;
      const int height = min(band, down - first);
      const int in_band = tile - first * across;
      body(((first + in_band % height) * kCluster + blockIdx.x % kCluster) * kTileRows,
           in_band / height * kTileFeatures);
    }
  }
};

__device__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
}

__device__ void consume(const Problem& p, const Stages& stages) {
  const ClusterRing ring = stages.ring();
  const int own_rows = 16 * warp_index();
  Strip<2 * kTileFeatures> sums{};
  unsigned item = 0;
  if (p.lag != 0 && warpgroup_index() == 1) {  //TRY
    ring.wait(0);                              //TRY
    __nanosleep(p.lag);                        //TRY
  }                                            //TRY
  p.for_each_own_tile([&](int first_row, int first_feature) {
    // The scales are loaded first, so that the epilogue does not wait for them.
    constexpr int kGroups = kTileFeatures / 8;
    float2 gate_scales[kGroups], up_scales[kGroups];
    float row_scales[2];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float* scales = p.weight_scales + min(first_feature + sums.col(group, 0), p.features - 2);
      gate_scales[group] = __ldg(reinterpret_cast<const float2*>(scales));
      up_scales[group] = __ldg(reinterpret_cast<const float2*>(scales + p.features));
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) row_scales[r] = p.row_scales[min(first_row + own_rows + sums.row(2 * r), p.rows - 1)];

#pragma unroll 1
    for (int block = 0; block < p.depth_blocks; ++block, ++item) {
      ring.wait(item);
      begin_matmul();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        multiply_fp8_step(sums, describe(stages.tokens(item), warpgroup_index() * Operands::kBytes / 2 + 32 * step),
                          describe(stages.weights(item), 32 * step), block + step);
      }
      end_matmul();
      finish_matmuls<1>();
      if (block > 0) ring.release(item - 1);
    }
    finish_matmuls<0>(sums);
    ring.release(item - 1);

    Strip<kTileFeatures> activated;
    activated.for_each([&](float& value, int group, int element) {
      const auto scaled = [&](float sum, float2 scales) {
        return sum * row_scales[element / 2] * (element % 2 == 0 ? scales.x : scales.y);
      };
      value = silu(scaled(sums.sums[group][element], gate_scales[group])) *
              scaled(sums.sums[kGroups + group][element], up_scales[group]);
    });
    write_strip(activated, stages.staging(), own_rows, p.rows - first_row, p.features - first_feature,
                [&](int row, int col, int, uint4 values) {
                  __stcs(reinterpret_cast<uint4*>(p.out[first_row + row] + first_feature + col), values);
                });
  });
}

__global__ void __cluster_dims__(kCluster) __launch_bounds__(kThreads, 1)
    swiglu_matmul_kernel(const __grid_constant__ Problem p, const __grid_constant__ CUtensorMap token_map,
                         const __grid_constant__ CUtensorMap weight_map) {
  const Stages stages{dynamic_shared_memory()};
  const ClusterRing ring = stages.ring();
  if (threadIdx.x == 0) {
    ring.initialise();
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  sync_cluster();
  if (is_producer()) {
    give_up_registers();
    if (threadIdx.x != kConsumerThreads) return;
    const int half = blockIdx.x % kCluster;
    unsigned item = 0;
    p.for_each_own_tile([&](int first_row, int first_feature) {
#pragma unroll 1
      for (int block = 0; block < p.depth_blocks; ++block, ++item) {
        ring.acquire(item, kStageBytes);
        ring.multicast(item, stages.weights(item) + half, weight_map, half * p.features + first_feature, 64 * block);
        ring.copy(item, stages.tokens(item), token_map, first_row, 64 * block);
      }
    });
    // The thread block must outlive the other one's last arrivals at its barriers.
    for (int i = 0; i < kStages; ++i) ring.wait_until_free(item + i);
  } else {
    take_registers();
    consume(p, stages);
  }
}

// The TMA only moves bytes, so FP8 values are described to it as half as many BF16 values.
CUtensorMap fp8_map(const CudaDevice& gpu, const Tensor& x) {
  return panel_map(gpu, {x.data, DType::kBF16, x.rows, x.cols / 2, x.stride / 2}, Operands::kRows,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
}

int tried(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }  //TRY

void swiglu_matmul(CudaDevice& gpu, const ops::SwiGluMatmul& op) {
  const Problem problem{op.out,
                        op.x.scales,
                        op.weights.scales,
                        static_cast<int>(op.out.rows),
                        static_cast<int>(op.out.cols),
                        static_cast<int>(ceil_div(op.x.cols, 128)),
                        tried("DS_BAND", 8),
                        tried("DS_LAG", 0)};
  gpu.launch(swiglu_matmul_kernel,
             {static_cast<unsigned>(gpu.multiprocessors() / kCluster * kCluster), kThreads, Stages::kBytes}, problem,
             fp8_map(gpu, op.x), fp8_map(gpu, op.weights));
}

}  // namespace

void register_swiglu_matmul(Device& device) { device.register_op(swiglu_matmul); }

}  // namespace draftsmith::cuda::sm90
