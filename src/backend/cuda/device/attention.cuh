#pragma once

#include <cmath>

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "ops/attention.h"

// The portable and the Hopper attention kernels share this code. A "query" is a (row, head) pair of one key/value head.
// Queries are numbered row by row, so that a tile of them spans few rows and sees nearly the same keys.
namespace draftsmith::cuda {

// Only the kernels for heads up to this width take sinks, since the wider ones have no register to spare.
constexpr int kMaxDimWithSinks = 64;

// A head of this width has kernels of its own.
constexpr int kWideHead = 512;
inline bool has_wide_heads(const ops::Attention& op) { return op.head_dim == kWideHead && !op.gate; }

struct AttentionView {
  Rows<const bf16> q;
  Rows<const bf16> k;
  Rows<const bf16> v;
  Rows<const bf16> gate;
  Rows<bf16> out;
  Rows<float> log_sum_exp;
  const ops::KeySpans* spans;
  int rows;
  int keys;
  int group;
  int head_dim;
  uint64_t group_reciprocal;
  float scale;
  const float* sinks;

  AttentionView(const ops::Attention& op)
      : q(op.q),
        k(op.k),
        v(op.v),
        gate(op.gate),
        out(op.out),
        log_sum_exp(op.log_sum_exp),
        spans(op.spans.row<ops::KeySpans>()),
        rows(op.q.rows),
        keys(op.k.rows),
        group(op.group()),
        head_dim(op.head_dim),
        group_reciprocal(ceil_div(int64_t{1} << 38, op.group())),
        scale(op.softmax_scale()),
        sinks(op.sinks.row<float>()) {
    if (op.sinks) CudaDevice::require_at_most(kMaxDimWithSinks, op.head_dim, "the width of a head with a sink");
    DS_CHECK(op.q.rows * op.group() < int64_t{1} << 26);
  }

  __device__ int row_of(int query) const { return static_cast<int>(query * group_reciprocal >> 38); }
  // The grid is ordered so that thread blocks that read the same query rows, or neighbouring keys, start together.
  // Later tiles see more keys, so they go first.
  dim3 query_grid(const ops::Attention& op, int tile_queries) const {
    return blocks_for(int64_t{rows} * group, tile_queries) * op.kv_heads();
  }
};

// The queries of one thread block, and the tiles of kKeys keys that they need: first the tiles of the context, then
// those of the queries' own draft blocks.
template <int kQueries, int kKeys>
class QueryTile {
 public:
  __device__ explicit QueryTile(const AttentionView& view) : view_(view) {
    const int tiles = (view.rows * view.group + kQueries - 1) / kQueries;
    const int kv_heads = gridDim.x / tiles;
    kv_head_ = blockIdx.x % kv_heads;
    first_ = (tiles - 1 - blockIdx.x / kv_heads) * kQueries;
    size_ = min(kQueries, view.rows * view.group - first_);

    int context_begin = view.keys, context_end = 0, block_begin = view.keys, block_end = 0;
    int common_begin = 0, common_end = view.keys;
    for (int r = row(0) + lane_index(); r <= row(kQueries - 1); r += 32) {
      const ops::KeySpans spans = view.spans[r];
      if (spans.context_begin < spans.context_end) {
        context_begin = min(context_begin, spans.context_begin);
        context_end = max(context_end, spans.context_end);
      }
      if (spans.block_begin < spans.block_end) {
        block_begin = min(block_begin, spans.block_begin);
        block_end = max(block_end, spans.block_end);
      }
      common_begin = max(common_begin, spans.context_begin);
      common_end = min(common_end, spans.context_end);
    }
    const auto tiles_in = [](int begin, int end) {
      return (max(__reduce_max_sync(kWholeWarp, end) - begin, 0) + kKeys - 1) / kKeys;
    };
    context_begin_ = __reduce_min_sync(kWholeWarp, context_begin);
    block_begin_ = __reduce_min_sync(kWholeWarp, block_begin);
    context_tiles_ = tiles_in(context_begin_, context_end);
    key_tiles_ = context_tiles_ + tiles_in(block_begin_, block_end);
    common_begin_ = __reduce_max_sync(kWholeWarp, common_begin);
    common_end_ = __reduce_min_sync(kWholeWarp, common_end);
  }

  __device__ int size() const { return size_; }
  __device__ int key_tiles() const { return key_tiles_; }
  __device__ int key_col() const { return kv_head_ * view_.head_dim; }
  __device__ int first_key(int tile) const {
    return tile < context_tiles_ ? context_begin_ + tile * kKeys : block_begin_ + (tile - context_tiles_) * kKeys;
  }

  // Queries past the end repeat the last one.
  __device__ int row(int query) const { return view_.row_of(first_ + min(query, size_ - 1)); }
  __device__ int head(int query) const {
    return (kv_head_ - row(query)) * view_.group + first_ + min(query, size_ - 1);
  }
  template <typename T>
  __device__ T* find(const Rows<T>& in, int query) const {
    return in[row(query)] + head(query) * view_.head_dim;
  }

  // Sets to −∞ the scores that the strip's queries do not see in this tile of keys.
  __device__ void mask(Strip<kKeys>& scores, int first_query, int tile) const {
    const int first = first_key(tile);
    const bool in_context = tile < context_tiles_;
    if (in_context && first >= common_begin_ && first + kKeys <= common_end_) return;
    int2 seen[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      seen[half] =
          reinterpret_cast<const int2*>(view_.spans + row(first_query + scores.row(2 * half)))[in_context ? 0 : 1];
      seen[half] = {seen[half].x - first - scores.col(0, 0), seen[half].y - first - scores.col(0, 0)};
    }
    scores.for_each([&](float& score, int group, int element) {
      const int key = group * 8 + element % 2;
      if (key < seen[element / 2].x || key >= seen[element / 2].y) score = -INFINITY;
    });
  }

 private:
  const AttentionView& view_;
  int kv_head_, first_, size_;
  int context_begin_, context_tiles_, block_begin_, key_tiles_;
  int common_begin_, common_end_;  // the keys that every query sees
};

// Holds the running maximum and sum of the online softmax for a lane's two rows.
class OnlineSoftmax {
 public:
  // Turns scores into unnormalised weights. rescale() must follow before they are added to the output.
  template <int kKeys>
  __device__ void weigh(Strip<kKeys>& scores, float scale) {
    const float factor = scale * kLog2E;
    float max_value[2] = {max_[0], max_[1]};
    scores.for_each(
        [&](float& score, int, int element) { max_value[element / 2] = fmaxf(max_value[element / 2], score); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      max_value[half] = reduce_lanes(max_value[half], 4, Max());
      shrink_[half] = fast_exp2((max_[half] - max_value[half]) * factor);
      total_[half] *= shrink_[half];
      max_[half] = max_value[half];
      max_value[half] *= -factor;
    }
    scores.for_each([&](float& score, int, int element) {
      score = fast_exp2(fmaf(score, factor, max_value[element / 2]));
      total_[element / 2] += score;
    });
  }

  template <int kDim>
  __device__ void rescale(Strip<kDim>& out) const {
    // After the first few tiles the maxima seldom change, so the warp can usually skip the rescaling.
    if (__all_sync(kWholeWarp, shrink_[0] == 1 && shrink_[1] == 1)) return;
    out.for_each([&](float& sum, int, int element) { sum *= shrink_[element / 2]; });
  }

  template <int kDim, typename Queries, typename TileType>
  __device__ void finish(Strip<kDim>& out, const AttentionView& view, const Queries& queries, int first_query,
                         const TileType& staging) {
    // The gates are all loaded up front, so that the loads' latencies overlap.
    uint4 packed_gates[kDim / 16];
    if (view.gate) {
      for_each_written_chunk<kDim>(first_query, [&](int query, int col, int slot) {
        packed_gates[slot] = load_packed(queries.find(view.gate, query) + min(col, view.head_dim - 8));
      });
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = reduce_lanes(total_[half], 4, Sum());
      const int query = first_query + out.row(2 * half);
      if (kDim <= kMaxDimWithSinks && view.sinks != nullptr)
        total += __expf(view.sinks[queries.head(query)] - max_[half] * view.scale);
      if (view.log_sum_exp && lane_index() % 4 == 0 && query < queries.size()) {
        view.log_sum_exp[queries.row(query)][queries.head(query)] = max_[half] * view.scale + __logf(total);
      }
      total_[half] = 1 / total;
    }
    out.for_each([&](float& sum, int, int element) { sum *= total_[element / 2]; });
    write_strip(out, staging, first_query, queries.size(), view.head_dim,
                [&](int query, int col, int slot, uint4 packed) {
                  if (view.gate) {
                    const Float8 values = unpack(packed);
                    const Float8 gates = unpack(packed_gates[slot]);
                    packed = pack(make_float8([&](int i) { return values[i] * sigmoid(gates[i]); }));
                  }
                  *reinterpret_cast<uint4*>(queries.find(view.out, query) + col) = packed;
                });
  }

 private:
  float max_[2] = {-1e30F, -1e30F};
  float total_[2] = {0, 0};
  float shrink_[2];
};

// Runs the portable kernel. The Hopper code falls back on it for the head sizes that it does not handle.
void portable_attention(CudaDevice& gpu, const ops::Attention& op);

}  // namespace draftsmith::cuda
