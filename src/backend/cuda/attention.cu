#include "backend/cuda/device/wide_attention.cuh"

namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kKeys = 64;

// Each of the four warps accumulates the outputs of kStrips · 16 queries. V loads while K is in use, and the next K
// loads while V is in use.
template <int kDim, int kStrips>
__global__ void __launch_bounds__(kThreads) forward_kernel(const __grid_constant__ AttentionView view) {
  constexpr int kQueries = 64 * kStrips;
  const Tile<kQueries, kDim> q{dynamic_shared_memory()};
  const Tile<kKeys, kDim> k{q.end()};
  const Tile<kKeys, kDim> v{k.end()};
  const QueryTile<kQueries, kKeys> queries(view);
  const auto load_keys = [&](const Tile<kKeys, kDim>& to, const Rows<const bf16>& from, int tile) {
    const int first = queries.first_key(tile);
    to.template load<kThreads>(from[first] + queries.key_col(), from.stride, view.keys - first, view.head_dim);
  };
  q.template load<kThreads>(threadIdx.x, queries.size(), view.head_dim,
                            [&](int query) { return queries.find(view.q, query); });
  load_keys(k, view.k, 0);

  const int first_query = warp_index() * 16 * kStrips;
  Strip<kDim> out[kStrips] = {};
  OnlineSoftmax softmax[kStrips];
  for (int tile = 0; tile < queries.key_tiles(); ++tile) {
    wait_for_block_copies();
    load_keys(v, view.v, tile);
    Strip<kKeys> scores[kStrips];
    multiply_by_transposed(scores, q, first_query, k);
    wait_for_block_copies();
    if (tile + 1 < queries.key_tiles()) load_keys(k, view.k, tile + 1);
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      queries.mask(scores[s], first_query + 16 * s, tile);
      softmax[s].weigh(scores[s], view.scale);
      softmax[s].rescale(out[s]);
    }
    add_matmul(out, scores, v);
  }
#pragma unroll
  for (int s = 0; s < kStrips; ++s) softmax[s].finish(out[s], view, queries, first_query + 16 * s, q);
}

template <int kDim, int kStrips>
void launch_forward(CudaDevice& gpu, const ops::Attention& op) {
  const AttentionView view(op);
  gpu.launch(forward_kernel<kDim, kStrips>,
             {view.query_grid(op, 64 * kStrips), kThreads, (64 * kStrips + 2 * kKeys) * kDim * 2}, view);
}

__global__ void __launch_bounds__(WideAttention::kThreads) wide_kernel(const __grid_constant__ AttentionView view) {
  using Wide = WideAttention;
  const QueryTile<Wide::kQueries, Wide::kKeys> queries(view);
  Wide::run(
      view, queries, 0, queries.key_tiles(),
      [&](int tile) { return Wide::Keys{queries.first_key(tile), view.keys - queries.first_key(tile)}; },
      [&](Strip<Wide::kKeys>& scores, int tile) { queries.mask(scores, Wide::first_query(), tile); });
}

void launch_wide(CudaDevice& gpu, const ops::Attention& op) {
  using Wide = WideAttention;
  const AttentionView view(op);
  gpu.launch(wide_kernel, {view.query_grid(op, Wide::kQueries), Wide::kThreads, Wide::kSharedBytes}, view);
}

}  // namespace

// A head narrower than the kernel's width is padded with zeros.
void portable_attention(CudaDevice& gpu, const ops::Attention& op) {
  if (has_wide_heads(op)) return launch_wide(gpu, op);
  CudaDevice::require_at_most(256, op.head_dim, "an attention head's width");
  (op.head_dim <= 64    ? launch_forward<64, 2>
   : op.head_dim <= 128 ? launch_forward<128, 2>
                        : launch_forward<256, 1>)(gpu, op);
}

void register_attention(Device& device) { device.register_op(portable_attention); }

}  // namespace draftsmith::cuda
