#include <algorithm>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"
#include "ops/cached.h"

namespace draftsmith::cpu {
namespace {

// Computes attention for the query heads of one row that share a key/value head.
DS_VECTORISED void attend(const ops::PagedAttention& paged, int64_t row, int64_t kv_head, float* scratch) {
  const ops::Attention& op = paged.attention;
  const int64_t dim = op.head_dim;
  const int64_t width = op.group() * dim;
  const ops::KeySpans& span = *op.spans.row<ops::KeySpans>(row);
  const int64_t keys = span.context_end - span.context_begin;
  const int32_t* page_table = paged.page_table.row<int32_t>(row / paged.rows_per_sequence());
  float* q = scratch;
  float* out = q + width;
  float* cached = out + width;
  float* scores = cached + dim;  // [group, keys]
  const auto load_cached = [&](const Tensor& from, int64_t key) {
    const int64_t position = span.context_begin + key;
    load(from, page_table[position / ops::kPageRows] * ops::kPageRows + position % ops::kPageRows, kv_head * dim, dim,
         cached);
  };

  load(op.q, row, kv_head * width, width, q);
  scale(q, width, op.softmax_scale());
  for (int64_t key = 0; key < keys; ++key) {
    load_cached(op.k, key);
    for (int64_t head = 0; head < op.group(); ++head) scores[head * keys + key] = dot(q + head * dim, cached, dim);
  }
  for (int64_t head = 0; head < op.group(); ++head) {
    float* of_head = scores + head * keys;
    const float largest = maximum(of_head, keys);
    const float sink = op.sinks ? std::exp(op.sinks.row<float>()[kv_head * op.group() + head] - largest) : 0;
    scale(of_head, keys, 1 / (exp_shifted(of_head, keys, largest) + sink));
  }
  std::fill_n(out, width, 0.0F);
  for (int64_t key = 0; key < keys; ++key) {
    load_cached(op.v, key);
    for (int64_t head = 0; head < op.group(); ++head) {
      const float weight = scores[head * keys + key];
      for (int64_t i = 0; i < dim; ++i) out[head * dim + i] += weight * cached[i];
    }
  }
  if (op.gate) {
    float* gate = q;
    load(op.gate, row, kv_head * width, width, gate);
    for (int64_t i = 0; i < width; ++i) out[i] *= sigmoid(gate[i]);
  }
  store(out, width, op.out, row, kv_head * width);
}

void paged_attention(CpuDevice& cpu, const ops::PagedAttention& paged) {
  const ops::Attention& op = paged.attention;
  const int64_t scratch_floats =
      (2 * op.group() + 1) * op.head_dim + op.group() * paged.page_table.cols * ops::kPageRows;
  cpu.for_each(op.q.rows * op.kv_heads(), scratch_floats,
               [&](int64_t task, float* scratch) { attend(paged, task % op.q.rows, task / op.q.rows, scratch); });
}

}  // namespace

void register_paged_attention(Device& device) { device.register_op(paged_attention); }

}  // namespace draftsmith::cpu
