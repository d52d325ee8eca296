#include "ops/attention.h"

#include <dnnl.h>

#include <algorithm>
#include <array>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"

// Attention runs on tiles of kQueries by kKeys scores. A tile's queries are consecutive (row, head) pairs that share
// one key/value head.
namespace draftsmith::cpu {
namespace {

constexpr int64_t kQueries = 96;
constexpr int64_t kKeys = 256;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

class QueryTile {
 public:
  QueryTile(const ops::Attention& op, int64_t kv_head, int64_t tile)
      : op_(op),
        kv_head_(kv_head),
        first_(tile * kQueries),
        size_(std::min(kQueries, op.q.rows * op.group() - first_)) {}

  static int64_t count(const ops::Attention& op) { return ceil_div(op.q.rows * op.group(), kQueries); }

  int64_t size() const { return size_; }
  int64_t row(int64_t query) const { return (first_ + query) / op_.group(); }
  int64_t head(int64_t query) const { return kv_head_ * op_.group() + (first_ + query) % op_.group(); }
  const ops::KeySpans& spans(int64_t query) const { return *op_.spans.row<ops::KeySpans>(row(query)); }
  float& log_sum_exp(int64_t query) const { return op_.log_sum_exp.row<float>(row(query))[head(query)]; }
  float softmax_scale() const { return op_.softmax_scale(); }

  void load_queries(const Tensor& from, float* out) const {
    const int64_t dim = op_.head_dim;
    for (int64_t i = 0; i < size_; ++i) load(from, row(i), head(i) * dim, dim, out + i * dim);
  }
  void store_queries(const float* values, const Tensor& to) const {
    const int64_t dim = op_.head_dim;
    for (int64_t i = 0; i < size_; ++i) store(values + i * dim, dim, to, row(i), head(i) * dim);
  }
  void load_keys(const Tensor& from, Range keys, float* out) const {
    const int64_t dim = op_.head_dim;
    for (int64_t i = 0; i < keys.size(); ++i) load(from, keys.begin + i, kv_head_ * dim, dim, out + i * dim);
  }

  // Returns two disjoint ranges that cover every key that any query of this tile sees.
  std::array<Range, 2> visible_keys() const {
    std::array<Range, 2> ranges{{{op_.k.rows, 0}, {op_.k.rows, 0}}};
    const auto widen = [](Range& range, int64_t begin, int64_t end) {
      if (begin < end) range = {std::min(range.begin, begin), std::max(range.end, end)};
    };
    for (int64_t i = 0; i < size_; ++i) {
      widen(ranges[0], spans(i).context_begin, spans(i).context_end);
      widen(ranges[1], spans(i).block_begin, spans(i).block_end);
    }
    if (ranges[0].size() > 0 && ranges[1].size() > 0 && ranges[1].begin < ranges[0].end) {
      widen(ranges[0], ranges[1].begin, ranges[1].end);
      ranges[1] = {};
    }
    return ranges;
  }

  // scores [size, kKeys] = scale · q kᵀ, and −∞ for the keys that a query does not see.
  void score(const float* q, const float* k, Range keys, float* scores) const {
    const int64_t dim = op_.head_dim;
    dnnl_sgemm('N', 'T', size_, keys.size(), dim, softmax_scale(), q, dim, k, dim, 0, scores, kKeys);
    for (int64_t i = 0; i < size_; ++i) {
      const auto hide = [&](int64_t begin, int64_t end) {
        for (int64_t key = std::max(begin, keys.begin); key < std::min(end, keys.end); ++key) {
          scores[i * kKeys + key - keys.begin] = kMinusInfinity;
        }
      };
      const ops::KeySpans& seen = spans(i);
      hide(0, seen.context_begin);
      hide(seen.context_end, seen.block_begin);
      hide(std::max(seen.context_end, seen.block_end), keys.end);
    }
  }

 private:
  const ops::Attention& op_;
  int64_t kv_head_;
  int64_t first_;
  int64_t size_;
};

DS_VECTORISED void attend(const ops::Attention& op, const QueryTile& tile, float* scratch) {
  const int64_t dim = op.head_dim;
  float* q = scratch;
  float* out = q + kQueries * dim;
  float* k_or_v = out + kQueries * dim;
  float* scores = k_or_v + kKeys * dim;
  std::array<float, kQueries> max_value{};
  std::array<float, kQueries> total{};
  max_value.fill(std::numeric_limits<float>::lowest());
  std::fill_n(out, kQueries * dim, 0.0F);
  tile.load_queries(op.q, q);
  for (const Range range : tile.visible_keys()) {
    for (int64_t first = range.begin; first < range.end; first += kKeys) {
      const Range keys{first, std::min(first + kKeys, range.end)};
      tile.load_keys(op.k, keys, k_or_v);
      tile.score(q, k_or_v, keys, scores);
      for (int64_t i = 0; i < tile.size(); ++i) {
        const float new_max = std::max(max_value[i], maximum(scores + i * kKeys, keys.size()));
        const float shrink = fast_exp(max_value[i] - new_max);
        total[i] = total[i] * shrink + exp_shifted(scores + i * kKeys, keys.size(), new_max);
        max_value[i] = new_max;
        scale(out + i * dim, dim, shrink);
      }
      tile.load_keys(op.v, keys, k_or_v);
      dnnl_sgemm('N', 'N', tile.size(), dim, keys.size(), 1, scores, kKeys, k_or_v, dim, 1, out, dim);
    }
  }
  for (int64_t i = 0; i < tile.size(); ++i) {
    if (op.sinks) total[i] += std::exp(op.sinks.row<float>()[tile.head(i)] - max_value[i]);
    scale(out + i * dim, dim, 1 / total[i]);
    if (op.log_sum_exp) tile.log_sum_exp(i) = max_value[i] + std::log(total[i]);
  }
  if (op.gate) {
    float* gate = q;
    tile.load_queries(op.gate, gate);
    for (int64_t i = 0; i < tile.size() * dim; ++i) out[i] *= sigmoid(gate[i]);
  }
  tile.store_queries(out, op.out);
}

void attention(CpuDevice& cpu, const ops::Attention& op) {
  const int64_t tiles = QueryTile::count(op);
  cpu.for_each(op.kv_heads() * tiles, (2 * kQueries + kKeys) * op.head_dim + kQueries * kKeys,
               [&](int64_t task, float* scratch) { attend(op, QueryTile(op, task / tiles, task % tiles), scratch); });
}

// Accumulates into d_k and d_v, which are the [keys, head_dim] gradients of one key/value head.
DS_VECTORISED void attend_backward(const ops::AttentionBackward& op, const QueryTile& tile, float* scratch, float* d_k,
                                   float* d_v) {
  const int64_t dim = op.forward.head_dim;
  float* q = scratch;
  float* d_out = q + kQueries * dim;
  float* d_q = d_out + kQueries * dim;
  float* k = d_q + kQueries * dim;
  float* v = k + kKeys * dim;
  float* weights = v + kKeys * dim;
  float* d_scores = weights + kQueries * kKeys;
  std::array<float, kQueries> mean_d_weight{};
  tile.load_queries(op.d_out, d_out);
  tile.load_queries(op.forward.out, q);
  for (int64_t i = 0; i < tile.size(); ++i) mean_d_weight[i] = dot(d_out + i * dim, q + i * dim, dim);
  tile.load_queries(op.forward.q, q);
  std::fill_n(d_q, kQueries * dim, 0.0F);
  for (const Range range : tile.visible_keys()) {
    for (int64_t first = range.begin; first < range.end; first += kKeys) {
      const Range keys{first, std::min(first + kKeys, range.end)};
      const int64_t count = keys.size();
      tile.load_keys(op.forward.k, keys, k);
      tile.load_keys(op.forward.v, keys, v);
      tile.score(q, k, keys, weights);
      dnnl_sgemm('N', 'T', tile.size(), count, dim, 1, d_out, dim, v, dim, 0, d_scores, kKeys);
      for (int64_t i = 0; i < tile.size(); ++i) {
        exp_shifted(weights + i * kKeys, count, tile.log_sum_exp(i));
        for (int64_t j = i * kKeys; j < i * kKeys + count; ++j)
          d_scores[j] = weights[j] * (d_scores[j] - mean_d_weight[i]);
      }
      const float factor = tile.softmax_scale();
      dnnl_sgemm('N', 'N', tile.size(), dim, count, factor, d_scores, kKeys, k, dim, 1, d_q, dim);
      dnnl_sgemm('T', 'N', count, dim, tile.size(), factor, d_scores, kKeys, q, dim, 1, d_k + first * dim, dim);
      dnnl_sgemm('T', 'N', count, dim, tile.size(), 1, weights, kKeys, d_out, dim, 1, d_v + first * dim, dim);
    }
  }
  tile.store_queries(d_q, op.d_q);
}

// The query tiles of each key/value head are split among a fixed number of parts. Each part has its own accumulators
// for d_k and d_v, so the result does not depend on the number of threads.
void attention_backward(CpuDevice& cpu, const ops::AttentionBackward& op) {
  const ops::Attention& forward = op.forward;
  const int64_t dim = forward.head_dim;
  const int64_t keys = forward.k.rows;
  const int64_t parts = ceil_div(16, forward.kv_heads());
  const Tensor sums = cpu.arena().alloc(DType::kF32, forward.kv_heads() * parts, 2 * keys * dim);
  cpu.for_each(sums.rows, (3 * kQueries + 2 * kKeys) * dim + 2 * kQueries * kKeys, [&](int64_t task, float* scratch) {
    auto* d_k = sums.row<float>(task);
    std::fill_n(d_k, sums.cols, 0.0F);
    for (int64_t tile = task % parts; tile < QueryTile::count(forward); tile += parts) {
      attend_backward(op, QueryTile(forward, task / parts, tile), scratch, d_k, d_k + keys * dim);
    }
  });
  cpu.for_each(2 * keys, 0, [&](int64_t row, float*) {
    for (int64_t head = 0; head < forward.kv_heads(); ++head) {
      float* sum = sums.row<float>(head * parts) + row * dim;
      for (int64_t part = 1; part < parts; ++part) {
        for (int64_t i = 0; i < dim; ++i) sum[i] += sum[part * sums.stride + i];
      }
      store(sum, dim, row < keys ? op.d_k : op.d_v, row % keys, head * dim);
    }
  });
}

}  // namespace

void register_attention(Device& device) {
  device.register_op(attention);
  device.register_op(attention_backward);
}

}  // namespace draftsmith::cpu
