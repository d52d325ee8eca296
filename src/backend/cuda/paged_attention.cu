#include <algorithm>

#include "backend/cuda/device/wide_attention.cuh"
#include "ops/cached.h"

// A small batch has too few queries to fill the GPU. As in Flash-Decoding (Dao et al., 2023,
// crfm.stanford.edu/2023/10/12/flashdecoding.html), each sequence's pages are split among several thread blocks, and a
// second kernel merges the parts.
namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kQueries = 64;
constexpr int kKeys = ops::kPageRows;

struct Paging {
  Rows<const int32_t> page_table;
  int rows_per_sequence;
  int kv_heads;
};

// The queries of one thread block: up to kQueries (row, head) pairs of one sequence and one key/value head.
class SequenceQueries {
 public:
  __device__ SequenceQueries(const AttentionView& view, const Paging& paging)
      : view_(view),
        first_row_(blockIdx.z * paging.rows_per_sequence),
        kv_head_(blockIdx.x % paging.kv_heads),
        first_(blockIdx.x / paging.kv_heads * kQueries),
        size_(min(kQueries, paging.rows_per_sequence * view.group - first_)) {}

  __device__ int size() const { return size_; }
  __device__ int key_col() const { return kv_head_ * view_.head_dim; }
  // Queries past the end repeat the last one.
  __device__ int row(int query) const { return first_row_ + view_.row_of(first_ + min(query, size_ - 1)); }
  __device__ int head(int query) const {
    return (kv_head_ - row(query) + first_row_) * view_.group + first_ + min(query, size_ - 1);
  }
  template <typename T>
  __device__ T* find(const Rows<T>& in, int query) const {
    return in[row(query)] + head(query) * view_.head_dim;
  }
  __device__ int2 seen(int query) const { return *reinterpret_cast<const int2*>(view_.spans + row(query)); }
  __device__ int2 seen_by_any() const {
    const int2 low = seen(lane_index());
    const int2 high = seen(32 + lane_index());
    return {__reduce_min_sync(kWholeWarp, min(low.x, high.x)), __reduce_max_sync(kWholeWarp, max(low.y, high.y))};
  }

 private:
  const AttentionView& view_;
  int first_row_, kv_head_, first_, size_;
};

// Each part's output lies `view.rows` rows after the previous part's.
__device__ void move_outputs_to_own_part(AttentionView& view) {
  if (gridDim.y == 1) return;
  view.out.data = view.out[int64_t{blockIdx.y} * view.rows];
  view.log_sum_exp.data = view.log_sum_exp[int64_t{blockIdx.y} * view.rows];
}

// `seen` has the keys of a lane's two queries.
template <int kCols>
__device__ void hide_unseen(Strip<kCols>& scores, int first_key, const int2 (&seen)[2]) {
  scores.for_each([&](float& score, int group, int element) {
    const int key = first_key + Strip<kCols>::col(group, element);
    if (key < seen[element / 2].x || key >= seen[element / 2].y) score = -INFINITY;
  });
}

// Attends to part blockIdx.y of the pages.
template <int kDim>
__global__ void __launch_bounds__(kThreads) part_kernel(AttentionView view, Paging paging) {
  await_earlier_kernels();
  const Tile<kQueries, kDim> q{dynamic_shared_memory()};
  const Tile<kKeys, kDim> k{q.end()};
  const Tile<kKeys, kDim> v{k.end()};
  const SequenceQueries queries(view, paging);
  q.template load<kThreads>(threadIdx.x, queries.size(), view.head_dim,
                            [&](int query) { return queries.find(view.q, query); });
  const int2 keys = queries.seen_by_any();
  const int page_count = (keys.y + kKeys - 1) / kKeys - keys.x / kKeys;
  const int first_page = keys.x / kKeys + page_count * blockIdx.y / gridDim.y;
  const int end_page = keys.x / kKeys + page_count * (blockIdx.y + 1) / gridDim.y;
  const auto load_page = [&](const Tile<kKeys, kDim>& to, const Rows<const bf16>& from, int page) {
    to.template load<kThreads>(from[int64_t{paging.page_table[blockIdx.z][page]} * kKeys] + queries.key_col(),
                               from.stride, keys.y - page * kKeys, view.head_dim);
  };
  if (first_page < end_page) load_page(k, view.k, first_page);

  const int first_query = warp_index() * 16;
  const bool has_queries = first_query < queries.size();
  const int2 seen[2] = {queries.seen(first_query + Strip<kKeys>::row(0)),
                        queries.seen(first_query + Strip<kKeys>::row(2))};
  Strip<kDim> out[1] = {};
  OnlineSoftmax softmax;
  for (int page = first_page; page < end_page; ++page) {
    wait_for_block_copies();
    load_page(v, view.v, page);
    Strip<kKeys> scores[1];
    if (has_queries) multiply_by_transposed(scores, q, first_query, k);
    __syncthreads();
    // The loads of V and of the next K are in flight together, since memory bandwidth is the limit.
    asm volatile("cp.async.commit_group;" ::: "memory");
    if (page + 1 < end_page) load_page(k, view.k, page + 1);
    asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    if (!has_queries) continue;
    hide_unseen(scores[0], page * kKeys, seen);
    softmax.weigh(scores[0], view.scale);
    softmax.rescale(out[0]);
    add_matmul(out, scores, v);
  }
  wait_for_block_copies();
  move_outputs_to_own_part(view);
  if (has_queries) softmax.finish(out[0], view, queries, first_query, q);
}

using Wide = WideAttention;

// Works as part_kernel does, on tiles that are a fraction of a page.
__global__ void __launch_bounds__(Wide::kThreads) wide_part_kernel(AttentionView view, Paging paging) {
  await_earlier_kernels();
  constexpr int kTileKeys = Wide::kKeys;
  static_assert(kKeys % kTileKeys == 0 && Wide::kQueries == kQueries);
  move_outputs_to_own_part(view);
  const SequenceQueries queries(view, paging);
  const int2 keys = queries.seen_by_any();
  const int tiles = (keys.y + kTileKeys - 1) / kTileKeys - keys.x / kTileKeys;
  const int2 seen[2] = {queries.seen(Wide::first_query() + Strip<kTileKeys>::row(0)),
                        queries.seen(Wide::first_query() + Strip<kTileKeys>::row(2))};
  Wide::run(
      view, queries, keys.x / kTileKeys + tiles * blockIdx.y / gridDim.y,
      keys.x / kTileKeys + tiles * (blockIdx.y + 1) / gridDim.y,
      [&](int tile) {
        const int position = tile * kTileKeys;
        const int64_t page = paging.page_table[blockIdx.z][position / kKeys];
        return Wide::Keys{page * kKeys + position % kKeys, keys.y - position};
      },
      [&](Strip<kTileKeys>& scores, int tile) { hide_unseen(scores, tile * kTileKeys, seen); });
}

// A thread merges eight values of one head. A part that saw no key has a log-sum-exp of −∞ and no valid output.
__global__ void __launch_bounds__(64)
    merge_kernel(AttentionView view, int heads, int parts, Rows<const bf16> outputs, Rows<const float> log_sums) {
  await_earlier_kernels();
  const int row = blockIdx.x;
  const int col = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (col >= heads * view.head_dim) return;
  // A sink is like a part whose output is zero.
  float max_value = view.sinks != nullptr ? view.sinks[col / view.head_dim] : -1e30F;
  float total = view.sinks != nullptr ? 1 : 0;
  Float8 sum{};
#pragma unroll 8
  for (int part = 0; part < parts; ++part) {
    const float log_sum = log_sums[part * view.rows + row][col / view.head_dim];
    const Float8 output = load8(outputs[part * view.rows + row] + col);
    const float shrink = __expf(fminf(max_value - log_sum, 0));
    max_value = fmaxf(max_value, log_sum);
    const float weight = __expf(log_sum - max_value);
    total = total * shrink + weight;
    sum = make_float8([&](int i) { return sum[i] * shrink + (weight == 0 ? 0 : weight * output[i]); });
  }
  const Float8 gates = view.gate ? load8(view.gate[row] + col) : Float8{};
  store8(view.out[row] + col, make_float8([&](int i) { return sum[i] / total * (view.gate ? sigmoid(gates[i]) : 1); }));
}

void launch_parts(CudaDevice& gpu, const ops::PagedAttention& paged, void (*kernel)(AttentionView, Paging), int threads,
                  int shared_bytes) {
  constexpr int64_t kMaxParts = 64;
  const ops::Attention& whole = paged.attention;
  const int64_t tiles = ceil_div(paged.rows_per_sequence() * whole.group(), kQueries) * whole.kv_heads();
  const int64_t parts = std::clamp<int64_t>(2 * gpu.multiprocessors() / (tiles * paged.page_table.rows), 1,
                                            std::min(kMaxParts, paged.page_table.cols));
  // The scratch size does not depend on the batch, so a dry run of the largest batch covers all the others.
  const int64_t max_queries = 2 * gpu.multiprocessors() * kQueries;
  const Tensor outputs = gpu.arena().alloc(DType::kBF16, 1, max_queries * whole.head_dim);
  const Tensor log_sums = gpu.arena().alloc(DType::kF32, 1, max_queries);
  ops::Attention part = whole;
  if (parts > 1) {
    const int64_t rows = parts * whole.q.rows;
    part.gate = part.sinks = {};
    part.out = outputs.col_range(0, rows * whole.q.cols).reshaped(rows, whole.q.cols);
    part.log_sum_exp = log_sums.col_range(0, rows * whole.heads()).reshaped(rows, whole.heads());
  }
  gpu.launch_early(kernel, {dim3(tiles, parts, paged.page_table.rows), threads, shared_bytes}, part,
                   {paged.page_table, static_cast<int>(paged.rows_per_sequence()), static_cast<int>(whole.kv_heads())});
  if (parts == 1) return;
  gpu.launch_early(merge_kernel, {dim3(whole.q.rows, blocks_for(whole.q.cols, 8 * 64)), 64}, whole, whole.heads(),
                   parts, part.out, part.log_sum_exp);
}

template <int kDim>
void launch_for(CudaDevice& gpu, const ops::PagedAttention& op) {
  launch_parts(gpu, op, part_kernel<kDim>, kThreads, (kQueries + 2 * kKeys) * kDim * 2);
}

void paged_attention(CudaDevice& gpu, const ops::PagedAttention& op) {
  if (has_wide_heads(op.attention)) return launch_parts(gpu, op, wide_part_kernel, Wide::kThreads, Wide::kSharedBytes);
  const int64_t head_dim = op.attention.head_dim;
  CudaDevice::require_at_most(256, head_dim, "an attention head's width");
  (head_dim <= 64 ? launch_for<64> : head_dim <= 128 ? launch_for<128> : launch_for<256>)(gpu, op);
}

}  // namespace

void register_paged_attention(Device& device) { device.register_op(paged_attention); }

}  // namespace draftsmith::cuda
