#include "ops/delta_net.h"

#include <algorithm>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"

namespace draftsmith::cpu {
namespace {

DS_VECTORISED void convolve_row(const ops::CausalConv& op, int64_t row, float* sum) {
  constexpr int64_t kTaps = ops::CausalConv::kTaps;
  const int64_t cols = op.x.cols;
  const int64_t history = std::min<int64_t>(kTaps - 1, op.positions.row<int32_t>()[row]);
  float* x = sum + cols;
  std::fill_n(sum, cols, 0.0F);
  for (int64_t back = history; back >= 0; --back) {
    const float* tap = op.weight.row<float>() + kTaps - 1 - back;
    load_row(op.x, row - back, x);
    for (int64_t i = 0; i < cols; ++i) sum[i] += tap[i * kTaps] * x[i];
  }
  for (int64_t i = 0; i < cols; ++i) sum[i] = silu(sum[i]);
  store_row(sum, op.out, row);
}

void causal_conv(CpuDevice& cpu, const ops::CausalConv& op) {
  cpu.for_each(op.x.rows, 2 * op.x.cols, [&](int64_t row, float* scratch) { convolve_row(op, row, scratch); });
}

void load_unit_vector(const Tensor& from, int64_t row, int64_t head, int64_t dim, float* out) {
  load(from, row, head * dim, dim, out);
  scale(out, dim, 1 / std::sqrt(dot(out, out, dim) + ops::GatedDeltaRule::kEpsilon));
}

float load_one(const Tensor& from, int64_t row, int64_t col) {
  float value = 0;
  load(from, row, col, 1, &value);
  return value;
}

// Token by token: one head's state stays in the cache, so chunks would gain little here.
DS_VECTORISED void scan_document(const ops::GatedDeltaRule& op, int64_t document, int64_t head, float* scratch) {
  const int64_t key_dim = op.key_dim;
  const int64_t value_dim = op.value_dim();
  const int64_t key_head = head / (op.value_heads() / op.key_heads());
  float* state = scratch;  // Sᵀ, [value_dim, key_dim]
  float* q = state + value_dim * key_dim;
  float* k = q + key_dim;
  float* v = k + key_dim;
  std::fill_n(state, value_dim * key_dim, 0.0F);
  const int32_t* offsets = op.document_offsets.row<int32_t>();
  for (int64_t row = offsets[document]; row < offsets[document + 1]; ++row) {
    load_unit_vector(op.q, row, key_head, key_dim, q);
    load_unit_vector(op.k, row, key_head, key_dim, k);
    load(op.v, row, head * value_dim, value_dim, v);
    const float beta = sigmoid(load_one(op.b, row, head));
    const float time = load_one(op.a, row, head) + op.dt_bias.row<float>()[head];
    const float softplus = time > 20 ? time : std::log1p(std::exp(time));
    const float decay = fast_exp(-std::exp(op.a_log.row<float>()[head]) * softplus);
    for (int64_t j = 0; j < value_dim; ++j) {
      float* memory = state + j * key_dim;
      const float correction = beta * (v[j] - decay * dot(memory, k, key_dim));
      for (int64_t i = 0; i < key_dim; ++i) memory[i] = decay * memory[i] + correction * k[i];
      v[j] = dot(memory, q, key_dim);
    }
    scale(v, value_dim, 1 / std::sqrt(static_cast<float>(key_dim)));
    store(v, value_dim, op.out, row, head * value_dim);
  }
}

void gated_delta_rule(CpuDevice& cpu, const ops::GatedDeltaRule& op) {
  const int64_t heads = op.value_heads();
  cpu.for_each(op.documents() * heads, (op.value_dim() + 2) * op.key_dim + op.value_dim(),
               [&](int64_t task, float* scratch) { scan_document(op, task / heads, task % heads, scratch); });
}

}  // namespace

void offer_delta_net(Device& device) {
  device.offer(causal_conv);
  device.offer(gated_delta_rule);
}

}  // namespace draftsmith::cpu
