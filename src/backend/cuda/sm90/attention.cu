#include "backend/cuda/device/wide_attention.cuh"
#include "backend/cuda/sm90/queries.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

namespace draftsmith::cuda::sm90 {
namespace {

// Warp-specialised attention as in FlashAttention-3 (Shah et al., 2024, arXiv:2407.08608). A tile's softmax overlaps
// the previous tile's matmul with V, and the other warpgroup's matmuls.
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
    const int first_query = warp_index() * 16;
    const int group_query = warpgroup_index() * 64;
    Strip<kDim> out{};
    Strip<kKeys> scores;
    Operand<kKeys> weights;
    OnlineSoftmax softmax;
    wait_for_warpgroup_copies();

    keys.k_ring.wait(0);
    start_matmul_with_transposed(scores, q, group_query, keys.k(0));
    finish_matmuls<0>(scores);
    keys.k_ring.release(0);
    queries.mask(scores, first_query, 0);
    softmax.weigh(scores, view.scale);
    weights.take(scores);
    if (queries.key_tiles() > 1) keys.k_ring.wait(1);
    for (int tile = 1; tile < queries.key_tiles(); ++tile) {
      start_matmul_with_transposed(scores, q, group_query, keys.k(tile));
      keys.v_ring.wait(tile - 1);
      start_added_matmul(out, weights, keys.v(tile - 1));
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
    start_added_matmul(out, weights, keys.v(queries.key_tiles() - 1));
    finish_matmuls<0>(out);
    softmax.finish(out, view, queries, first_query, q);
  }
}

template <int kDim, int kKeys>
void launch_forward(CudaDevice& gpu, const ops::Attention& op) {
  const AttentionView view(op);
  gpu.launch(forward_kernel<kDim, kKeys>,
             {view.query_grid(op, kQueries), kThreads, Tile<kQueries, kDim>::kBytes + KeyStream<kKeys, kDim>::kBytes},
             view, panel_map(gpu, op.k, kKeys), panel_map(gpu, op.v, kKeys));
}

void attention(CudaDevice& gpu, const ops::Attention& op) {
  if (has_wide_heads(op)) return launch_wide_attention<64>(gpu, op);
  (op.head_dim == 256   ? launch_forward<256, 80>
   : op.head_dim == 128 ? launch_forward<128, 128>
                        : portable_attention)(gpu, op);
}

}  // namespace

void register_attention(Device& device) { device.register_op(attention); }

}  // namespace draftsmith::cuda::sm90
