#include <cmath>
#include <format>
#include <numbers>
#include <numeric>

#include "core/random.h"
#include "ops/compare.h"
#include "support/statistics.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(Decoding);

TEST_P(Decoding, AttentionReadsOnlyItsOwnPages) {
  for (const Heads heads : {Heads{12, 2, 256}, {4, 1, 128}, {9, 3, 64}, {2, 2, 16}}) {
    for (const auto& [sequences, rows_per_sequence, window] : {std::tuple(1, 1, 999), {3, 16, 999}, {5, 7, 70}}) {
      SCOPED_TRACE(std::format("heads of {}, {} sequences of {} rows", heads.dim, sequences, rows_per_sequence));
      compare_with_reference(device(), paged_attention(heads, sequences, rows_per_sequence, window));
    }
  }
  // There are so many sequences here that none is split among several thread blocks.
  compare_with_reference(device(), paged_attention({8, 4, 16}, 40, 2, 999));
}

TEST_P(Decoding, DeltaNetGoesOnAndTakesTokensBack) {
  for (const DeltaHeads& heads : {DeltaHeads{1, 128, 3, 128, -3, 0}, {2, 16, 4, 16, -1, 1}, {1, 72, 2, 256, -6, 0}}) {
    for (const int32_t rows_per_sequence : {1, 3, 8, 13, 16}) {
      SCOPED_TRACE(std::format("{} by {}, {} rows", heads.key_dim, heads.value_dim, rows_per_sequence));
      compare_with_reference(device(), delta_net_steps(heads, rows_per_sequence));
    }
  }
}

TEST_P(Decoding, SamplingPicksTheSameTokensOnEveryBackEnd) {
  for (const int64_t vocabulary : {101, 24835}) {
    for (const ops::Sampling settings : {ops::Sampling{}, {1}, {0.7F, 20, 0.95F}, {2, 0, 0.5F}, {1, 1}, {1, 1 << 20}}) {
      SCOPED_TRACE(std::format("{} tokens, {}", vocabulary, settings.to_text()));
      compare_with_reference(device(), sampling(vocabulary, settings));
    }
  }
  Workbench bench(device(), DType::kBF16);
  sampling(101, {})(bench);
  EXPECT_EQ(bench.results()[0].values[0], 7);
  EXPECT_EQ(bench.results()[0].values[1], ops::Sample::kNotFinite);
}

TEST_P(Decoding, RejectionSamplingPicksTheSameTokensOnEveryBackEnd) {
  for (const int64_t candidates : {0, 16}) {
    for (const ops::Sampling settings : {ops::Sampling{1}, {0.7F, 3, 0.95F}})
      compare_with_reference(device(), rejection_sampling(24835, candidates, settings));
  }
}

TEST_P(Decoding, RejectionSamplingAcceptsTheOverlapAndKeepsTheTargetsDistribution) {
  constexpr int32_t kDraws = 20000;
  // The target keeps tokens 0 to 2, with shares of 4, 2 and 1 sevenths. The drafter's are 1, 1, 4 and 2 eighths.
  constexpr float kTemperature = 1 / std::numbers::ln2_v<float>;
  const std::vector<int32_t> eighths{0, 1, 2, 2, 2, 2, 3, 3};
  std::vector<float> rows;
  std::vector<uint64_t> keys;
  std::vector<ops::RejectionSample::Draft> drafts;
  for (int32_t draw = 0; draw < kDraws; ++draw) {
    rows.insert(rows.end(), {2, 1, 0, -1, -2});
    keys.push_back(random_key(1, draw));
    drafts.push_back({draw, 0, eighths[draw % 8]});
  }
  for (const bool sparse : {false, true}) {
    Workbench w(device(), DType::kBF16);
    const ops::Sample sample{
        w.matrix(rows, kDraws), {kTemperature, 3}, w.table(keys, kDraws), w.dense(DType::kI32, 1, kDraws)};
    w.run(sample);
    w.run(ops::RejectionSample{sample, w.table(drafts, kDraws),
                               sparse ? w.table(std::vector<float>{2, 1, 0, 0}) : w.matrix({0, 0, 2, 1, -99}, 1),
                               sparse ? w.table(std::vector{2, 3, 1, 0}) : Tensor{}});
    std::vector<double> counts(5);
    double accepted = 0;
    for (size_t draw = 0; const int32_t token : device().download<int32_t>(sample.tokens)) {
      ++counts.at(token);
      accepted += token == drafts[draw++].token ? 1 : 0;
    }
    EXPECT_LT(chi_square_sigmas(counts, std::vector<double>{4, 2, 1, 0, 0}), 4);
    EXPECT_NEAR(accepted / kDraws, 1.0 / 8 + 1.0 / 8 + 1.0 / 7, 0.01);
  }
}

TEST_P(Decoding, SamplingFollowsTheFilteredSoftmax) {
  constexpr int64_t kDraws = 20000;
  const std::vector<float> logits{0.5F, -1, 2, -3, 1, 1, -0.25F, -8, 1.5F};
  // At temperature 2 the cumulative probabilities, largest first, are 0.25, 0.44, 0.74 (a tie), 0.85, 0.93, 0.98.
  for (const auto& [settings, min_kept] :
       {std::pair(ops::Sampling{1}, -8.0F), {{0.5F, 3}, 1}, {{2, 0, 0.9F}, -0.25F}, {{2, 5, 0.5F}, 1.5F}}) {
    std::vector<float> rows;
    std::vector<uint64_t> keys;
    for (int64_t draw = 0; draw < kDraws; ++draw) {
      rows.insert(rows.end(), logits.begin(), logits.end());
      keys.push_back(random_key(1, draw));
    }
    Workbench w(device(), DType::kBF16);
    const ops::Sample op{w.matrix(rows, kDraws), settings, w.table(keys, kDraws), w.dense(DType::kI32, 1, kDraws)};
    w.run(op);
    std::vector<double> counts(logits.size());
    for (const int32_t token : device().download<int32_t>(op.tokens)) ++counts.at(token);
    std::vector<double> weights(logits.size());
    for (size_t i = 0; i < logits.size(); ++i)
      weights[i] = logits[i] >= min_kept ? std::exp(logits[i] / settings.temperature) : 0;
    EXPECT_LT(chi_square_sigmas(counts, weights), 4) << settings.to_text();
  }
}

TEST_P(Decoding, PenaltiesLowerTheTokensThatHaveOccurred) {
  constexpr ops::Penalties kPenalties{2, 0.25F, 1};
  EXPECT_EQ(kPenalties.apply(8, 0), 4);
  EXPECT_EQ(kPenalties.apply(-8, 2), -17.5);
  compare_with_reference(device(), penalties());
}

}  // namespace
}  // namespace draftsmith::testing
