#include <cmath>
#include <format>
#include <set>

#include "ops/compare.h"
#include "ops/experts.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(Experts);

TEST_P(Experts, RoutingTakesTheLargestLogitsAndSurvivesNan) {
  const float two = std::log(2.0F);
  for (const bool renormalise : {true, false}) {
    Workbench w(device(), DType::kBF16);
    const ops::RouteTokens op{w.table(std::vector<float>{0, two, 0, 2 * two, NAN, NAN, -NAN, NAN}, 2), renormalise,
                              w.dense(DType::kI32, 2, 3), w.dense(DType::kF32, 2, 3)};
    w.run(op);
    const std::vector<int32_t> experts = device().download<int32_t>(op.experts);
    EXPECT_THAT(std::span(experts).first(3), ::testing::ElementsAre(3, 1, 0));
    const float sum = renormalise ? 7 : 8;
    EXPECT_LE(
        relative_error(device().download<float>(op.weights.row_range(0, 1)), std::vector{4 / sum, 2 / sum, 1 / sum}),
        1e-6);
    const std::set<int32_t> with_nan(experts.begin() + 3, experts.end());
    EXPECT_THAT(with_nan, ::testing::AllOf(::testing::SizeIs(3), ::testing::IsSubsetOf({0, 1, 2, 3})));
  }
}

TEST_P(Experts, RoutingMatchesTheReference) {
  for (const auto& [experts, top_k] : {std::pair{5, 5}, {32, 8}, {256, 8}, {300, 10}, {1024, 32}}) {
    for (const bool renormalise : {true, false}) compare_with_reference(device(), routing(experts, top_k, renormalise));
  }
}

void compare_experts(Device& device, ExpertsCase shape) {
  for (const bool fp8 : {false, true}) {
    if (fp8 && (!device.computes_fp8() || shape.hidden % 16 != 0 || shape.intermediate % 16 != 0)) continue;
    SCOPED_TRACE(std::format("{} tokens, {} by {}, {} of {}, FP8 {}", shape.tokens, shape.hidden, shape.intermediate,
                             shape.top_k, shape.experts, fp8));
    shape.fp8 = fp8;
    compare_with_reference(device, routed_experts(shape), fp8 ? DType::kBF16 : DType::kF32);
  }
}

// One expert gets every token, so these counts reach the decoding kernel and each width of tile.
TEST_P(Experts, MatchTheReferenceAtEveryLoad) {
  for (const int64_t tokens : {1, 4, 5, 16, 17, 48, 49, 80, 81, 112, 128, 129, 160, 161, 700})
    compare_experts(device(), {tokens, 144, 48, 7, 2, tokens % 2 == 0});
}

TEST_P(Experts, MatchTheReferenceWithEachGlu) {
  for (const ops::Glu glu : {ops::Glu::kGeGlu, ops::Glu::kClampedSwiGlu}) {
    for (const int64_t tokens : {1, 4, 17, 161, 700})
      compare_experts(device(), {tokens, 144, 48, 7, 2, false, false, glu});
  }
}

TEST_P(Experts, MatchTheReferenceAtRaggedSizes) {
  for (const int64_t tokens : {3, 301}) {
    for (const ExpertsCase& shape :
         {ExpertsCase{tokens, 24, 8, 2, 1}, {tokens, 1096, 264, 4, 3}, {tokens, 32, 16, 300, 10, true}})
      compare_experts(device(), shape);
  }
}

// A thread block then takes many tiles, its pipeline wraps round, and the sort has several chunks.
TEST_P(Experts, MatchTheReferenceAtATrueWidth) {
  if (!device().is_gpu()) GTEST_SKIP() << "the CPU has no tiles";
  for (const int64_t tokens : {4, 16, 4500}) compare_experts(device(), {tokens, 2048, 512, 20, 8, true});
}

}  // namespace
}  // namespace draftsmith::testing
