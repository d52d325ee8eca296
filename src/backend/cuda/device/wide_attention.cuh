#pragma once

#include "backend/cuda/device/attention.cuh"

// A warp's registers hold the outputs of 16 queries for at most 256 dimensions. So for a head of 512, two warps share
// each 16 queries: both compute all the scores, and each multiplies them by its own half of V.
namespace draftsmith::cuda {

class WideAttention {
 public:
  static constexpr int kDim = kWideHead;
  // With this many keys in a tile, the kernel fits the 99 KB of shared memory that every card has.
  static constexpr int kKeys = 16;
  static constexpr int kQueries = 64;
  static constexpr int kThreads = 256;
  static constexpr int kSharedBytes = (kQueries + 2 * kKeys) * kDim * 2;

  // Names consecutive rows of K and V.
  struct Keys {
    int64_t first;
    int count;
  };

  __device__ static int first_query() { return warp_index() % 4 * 16; }

  // keys_of(tile) gives a tile's Keys, and mask(scores, tile) hides those that this warp's queries do not see.
  template <typename Queries, typename KeysOf, typename Mask>
  __device__ static void run(AttentionView view, const Queries& queries, int first_tile, int end_tile, KeysOf keys_of,
                             Mask mask) {
    const Tile<kQueries, kDim> q{dynamic_shared_memory()};
    const Tile<kKeys, kDim> k{q.end()};
    const Tile<kKeys, kDim> v{k.end()};
    const auto load_keys = [&](const Tile<kKeys, kDim>& to, const Rows<const bf16>& from, int tile) {
      const Keys keys = keys_of(tile);
      load_own_half(to, keys.count, [&](int key) { return from[keys.first + key] + queries.key_col(); });
    };
    load_own_half(q, queries.size(), [&](int query) { return queries.find(view.q, query); });
    if (first_tile < end_tile) load_keys(k, view.k, first_tile);

    const bool has_queries = first_query() < queries.size();
    Strip<kHalf> out[1] = {};
    OnlineSoftmax softmax;
    for (int tile = first_tile; tile < end_tile; ++tile) {
      wait_for_block_copies();
      load_keys(v, view.v, tile);
      Strip<kKeys> scores[1];
      if (has_queries) multiply_by_transposed(scores, q, first_query(), k);
      wait_for_block_copies();
      if (tile + 1 < end_tile) load_keys(k, view.k, tile + 1);
      if (!has_queries) continue;
      mask(scores[0], tile);
      softmax.weigh(scores[0], view.scale);
      softmax.rescale(out[0]);
      add_matmul(out, scores, own_half(v));
    }
    // The outputs pass through Q's tile, which both warps must have finished with.
    wait_for_block_copies();
    view.out.data += half() * kHalf;
    view.gate.data = nullptr;
    if (has_queries) softmax.finish(out[0], view, queries, first_query(), own_half(q));
  }

 private:
  static constexpr int kHalf = kDim / 2;

  __device__ static int half() { return warp_index() / 4; }
  // A tile's panels lie one after another, so half of its columns are a tile too.
  template <int kRows>
  __device__ static Tile<kRows, kHalf> own_half(const Tile<kRows, kDim>& whole) {
    return Tile<kRows, kHalf>{whole.base} + half();
  }
  template <int kRows, typename Source>
  __device__ static void load_own_half(const Tile<kRows, kDim>& to, int rows, Source source) {
    own_half(to).template load<kThreads / 2>(threadIdx.x % (kThreads / 2), rows, kHalf,
                                             [&](int row) { return source(row) + half() * kHalf; });
  }
};

}  // namespace draftsmith::cuda
