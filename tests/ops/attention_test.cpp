#include "ops/attention.h"

#include <cmath>
#include <format>
#include <numeric>

#include "ops/compare.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(Attention);

TEST_P(Attention, IsCausalWithinEachDocument) {
  for (const Heads heads : {Heads{6, 1, 256}, {4, 2, 128}, {9, 3, 64}, {2, 2, 16}, {2, 1, 96}, {2, 1, 160}}) {
    for (const bool gated : {false, true}) {
      SCOPED_TRACE(std::format("width {}, gated {}", heads.dim, gated));
      compare_with_reference(device(), causal_attention(heads, gated));
    }
  }
}

TEST_P(Attention, TakesWideHeadsAndSinks) {
  for (const Heads heads : {Heads{8, 1, 512}, {6, 2, 512}, {8, 2, 64, true}})
    compare_with_reference(device(), causal_attention(heads, false));
}

TEST_P(Attention, OfBlocksRunsForwardAndBackward) {
  for (const auto& [heads, pattern] : {std::pair<Heads, BlockPattern>{{8, 2, 128}, {16, 4096, false, 16}},
                                       {{4, 1, 128}, {16, 200, true, 12}},
                                       {{3, 1, 128}, {7, 90, false, 40}},
                                       {{1, 1, 128}, {2, 5, false, 300}},
                                       {{9, 3, 64}, {8, 4096, false, 9}},
                                       {{2, 2, 32}, {11, 70, true, 20}},
                                       {{2, 1, 96}, {150, 300, false, 400}}}) {
    SCOPED_TRACE(std::format("width {}, block {}, window {}", heads.dim, pattern.size, pattern.window));
    compare_with_reference(device(), block_attention(heads, pattern));
  }
}

// One head's scores for the reference workload would take 0.5 GB, and all heads' 17 GB.
TEST_P(Attention, KeepsNoScoreMatrix) {
  const auto scratch_bytes = [&](int64_t queries) {
    Arena nowhere = Arena::counting();
    const Tensor q = nowhere.alloc(DType::kBF16, queries, 4096);
    const Tensor k = nowhere.alloc(DType::kBF16, 2 * queries, 1024);
    const ops::Attention forward{.q = q,
                                 .k = k,
                                 .v = k,
                                 .spans = nowhere.alloc(DType::kI32, queries, 4),
                                 .head_dim = 128,
                                 .out = q,
                                 .log_sum_exp = nowhere.alloc(DType::kF32, queries, 32)};
    return device()
        .measure([&] {
          device().run(forward);
          device().run(ops::AttentionBackward{forward, q, q, k, k});
        })
        .arena_bytes;
  };
  RecordProperty("scratch_bytes", std::to_string(scratch_bytes(8192)));
  EXPECT_LE(scratch_bytes(8192), device().is_gpu() ? 0.25e9 : 0.5e9);
  EXPECT_LE(scratch_bytes(4 * int64_t{8192}), 4 * scratch_bytes(8192));
}

// Checks the CPU's attention, which is the reference of the tests above, against the definition.
TEST(CpuAttention, FollowsTheDefinitionAcrossItsTiles) {
  constexpr int64_t kDim = 8;
  const auto cpu = open_cpu();
  Workbench w(*cpu, DType::kF32);
  const Documents documents{600, 70};
  const BlockPattern pattern{5, 400, false, 10};
  const std::vector<ops::KeySpans> spans = pattern.spans(documents);
  const ops::AttentionBackward op = make_block_attention(w, {3, 1, kDim}, pattern, documents);
  const int64_t keys = op.d_k.rows;
  w.run(op.forward);
  w.run(op);

  const auto q = w.read(op.forward.q), k = w.read(op.forward.k), v = w.read(op.forward.v), d_out = w.read(op.d_out);
  std::vector<float> out(q.size()), d_q(q.size()), d_k(k.size()), d_v(k.size());
  const auto dot = [](const float* a, const float* b) { return std::inner_product(a, a + kDim, b, 0.0); };
  const auto add = [](float* to, double factor, const float* x) {
    for (int64_t i = 0; i < kDim; ++i) to[i] += static_cast<float>(factor * x[i]);
  };
  for (size_t at = 0; at < q.size(); at += kDim) {
    std::vector<double> weights(keys);
    for (int32_t key = 0; key < keys; ++key) {
      if (spans[at / kDim / 3].contains(key)) weights[key] = std::exp(dot(&q[at], &k[key * kDim]) / std::sqrt(kDim));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (int64_t key = 0; key < keys; ++key) add(&out[at], weights[key] /= total, &v[key * kDim]);
    for (int64_t key = 0; key < keys; ++key) {
      const double d_score =
          weights[key] * (dot(&d_out[at], &v[key * kDim]) - dot(&d_out[at], &out[at])) / std::sqrt(kDim);
      add(&d_q[at], d_score, &k[key * kDim]);
      add(&d_k[key * kDim], d_score, &q[at]);
      add(&d_v[key * kDim], weights[key], &d_out[at]);
    }
  }
  EXPECT_LE(worst_row_error(w.read(op.forward.out), out, kDim), kFloatSums);
  EXPECT_LE(worst_row_error(w.read(op.d_q), d_q, kDim), kFloatSums);
  EXPECT_LE(worst_row_error(w.read(op.d_k), d_k, kDim), kFloatSums);
  EXPECT_LE(worst_row_error(w.read(op.d_v), d_v, kDim), kFloatSums);
}

}  // namespace
}  // namespace draftsmith::testing
