#include "backend/cuda/sm90/queries.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

// Warp-specialised attention as in FlashAttention-3 (Shah et al., 2024, arXiv:2407.08608).
namespace draftsmith::cuda::sm90 {
namespace {

// Runs one warpgroup over all tiles of keys, for the 64 queries from `first` on. Its outputs are the `part`-th kOut
// dimensions. A tile's softmax overlaps the previous tile's matmul with V, and the other warpgroup's matmuls.
template <int kOut, int kTileQueries, int kKeys, int kDim>
__device__ void attend(const AttentionView& view, const QueryTile<kTileQueries, kKeys>& queries,
                       const Tile<kTileQueries, kDim>& q, const KeyStream<kKeys, kDim>& keys, int first, int part,
                       Strip<kOut>& out, OnlineSoftmax& softmax) {
  const int first_query = warp_index() % (kTileQueries / 16) * 16;
  const auto v = [&](int tile) { return Tile<kKeys, kOut>{keys.v(tile).base} + part; };
  Strip<kKeys> scores;
  Operand<kKeys> weights;
  keys.k_ring.wait(0);
  start_matmul_with_transposed(scores, q, first, keys.k(0));
  finish_matmuls<0>(scores);
  keys.k_ring.release(0);
  queries.mask(scores, first_query, 0);
  softmax.weigh(scores, view.scale);
  weights.take(scores);
  if (queries.key_tiles() > 1) keys.k_ring.wait(1);
  for (int tile = 1; tile < queries.key_tiles(); ++tile) {
    start_matmul_with_transposed(scores, q, first, keys.k(tile));
    keys.v_ring.wait(tile - 1);
    start_added_matmul(out, weights, v(tile - 1));
    finish_matmuls<1>(scores);
    keys.k_ring.release(tile);
    queries.mask(scores, first_query, tile);
    softmax.weigh(scores, view.scale);
    pin(scores);
    // This wait is placed here because its loop keeps the assembler from hoisting the next wait above the softmax.
    if (tile + 1 < queries.key_tiles()) keys.k_ring.wait(tile + 1);
    finish_matmuls<0>(out);
    keys.v_ring.release(tile - 1);
    softmax.rescale(out);
    weights.take(scores);
  }
  keys.v_ring.wait(queries.key_tiles() - 1);
  start_added_matmul(out, weights, v(queries.key_tiles() - 1));
  finish_matmuls<0>(out);
}

// Each consumer has 64 queries of its own.
template <int kDim, int kKeys>
__global__ void __launch_bounds__(kThreads, 1)
    forward_kernel(const __grid_constant__ AttentionView view, const __grid_constant__ CUtensorMap k_map,
                   const __grid_constant__ CUtensorMap v_map) {
  const Tile<kQueries, kDim> q{dynamic_shared_memory()};
  const QueryTile<kQueries, kKeys> queries(view);
  if (!is_producer()) load_own_queries(q, view.q, queries);
  const KeyStream<kKeys, kDim> keys(q.end());
  if (is_producer()) {
    give_up_registers();
    keys.produce(queries, k_map, v_map);
  } else {
    take_registers();
    Strip<kDim> out{};
    OnlineSoftmax softmax;
    wait_for_warpgroup_copies();
    attend(view, queries, q, keys, warpgroup_index() * 64, 0, out, softmax);
    softmax.finish(out, view, queries, warp_index() * 16, q);
  }
}

constexpr int kWideQueries = 64;
constexpr int kWideKeys = 32;

// The outputs of a wide head do not fit one warpgroup's registers. So the consumers share their queries: both compute
// all the scores, and each multiplies them by its own half of V.
__global__ void __launch_bounds__(kThreads, 1)
    wide_kernel(const __grid_constant__ AttentionView view, const __grid_constant__ CUtensorMap k_map,
                const __grid_constant__ CUtensorMap v_map) {
  constexpr int kHalf = kWideHead / 2;
  const Tile<kWideQueries, kWideHead> q{dynamic_shared_memory()};
  const QueryTile<kWideQueries, kWideKeys> queries(view);
  const int half = warpgroup_index();
  const auto own_q = Tile<kWideQueries, kHalf>{q.base} + half;
  if (!is_producer()) {
    own_q.load<kWarpgroup>(threadIdx.x % kWarpgroup, queries.size(), kHalf,
                           [&](int query) { return queries.find(view.q, query) + half * kHalf; });
  }
  const KeyStream<kWideKeys, kWideHead> keys(q.end());
  if (is_producer()) {
    give_up_registers();
    keys.produce(queries, k_map, v_map);
  } else {
    take_registers();
    Strip<kHalf> out{};
    OnlineSoftmax softmax;
    wait_for_warpgroup_copies();
    sync_both_consumers();
    attend(view, queries, q, keys, 0, half, out, softmax);
    // The outputs pass through Q's tile, which both consumers must have finished with.
    sync_both_consumers();
    AttentionView own = view;
    own.out.data += half * kHalf;
    own.gate.data = nullptr;
    softmax.finish(out, own, queries, warp_index() % 4 * 16, own_q);
  }
}

template <int kDim, int kKeys, int kTileQueries = kQueries>
void launch_forward(CudaDevice& gpu, const ops::Attention& op,
                    void (*kernel)(AttentionView, CUtensorMap, CUtensorMap)) {
  const AttentionView view(op);
  gpu.launch(
      kernel,
      {view.query_grid(op, kTileQueries), kThreads, Tile<kTileQueries, kDim>::kBytes + KeyStream<kKeys, kDim>::kBytes},
      view, panel_map(gpu, op.k, kKeys), panel_map(gpu, op.v, kKeys));
}

void attention(CudaDevice& gpu, const ops::Attention& op) {
  if (has_wide_heads(op)) return launch_forward<kWideHead, kWideKeys, kWideQueries>(gpu, op, wide_kernel);
  if (op.head_dim == 256) return launch_forward<256, 80>(gpu, op, forward_kernel<256, 80>);
  if (op.head_dim == 128) return launch_forward<128, 128>(gpu, op, forward_kernel<128, 128>);
  if (op.head_dim == 64) return launch_forward<64, 128>(gpu, op, forward_kernel<64, 128>);
  portable_attention(gpu, op);
}

}  // namespace

void register_attention(Device& device) { device.register_op(attention); }

}  // namespace draftsmith::cuda::sm90
