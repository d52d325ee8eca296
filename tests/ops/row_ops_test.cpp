// The operations that treat each row by itself.
#include "ops/compare.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(RowOps);

TEST_P(RowOps, NormAndSwiGluWriteBf16OrFp8) {
  for (const int64_t cols : {48, 5120, 17408}) {
    for (const bool fp8 : {false, true}) compare_with_reference(device(), norms_and_swiglu(cols, fp8));
  }
}

TEST_P(RowOps, ApplyDeferredScalesAsTheyRead) {
  for (const int64_t cols : {48, 6144}) compare_with_reference(device(), deferred_scales(cols));
}

TEST_P(RowOps, NormAndSwiGluRunBackward) {
  for (const auto& [rows, cols] : {std::pair<int64_t, int64_t>{2300, 40}, {37, 5120}}) {
    for (const bool residual : {false, true})
      compare_with_reference(device(), norm_and_swiglu_backward(rows, cols, residual));
  }
}

TEST_P(RowOps, HeadsAreNormalisedAndRotatedForwardAndBackward) {
  for (const auto& [dim, rotated] : {std::pair<int64_t, int64_t>{256, 64}, {128, 128}, {96, 96}, {32, 8}, {16, 16}}) {
    SCOPED_TRACE(dim);
    compare_with_reference(device(), rope(dim, rotated));
  }
}

TEST_P(RowOps, CrossEntropyGivesLossesPredictionsAndGradients) {
  for (const auto& [vocabulary, fp8] : {std::pair<int64_t, bool>{101, false}, {248320, false}, {4112, true}}) {
    compare_with_reference(device(), [&](Workbench& w) {
      cross_entropy(vocabulary, fp8)(w);
      EXPECT_EQ(w.results()[0].values[0], 7);
    });
  }
}

TEST_P(RowOps, GatherFillAndNoiseAreTheSameEverywhere) { compare_with_reference(device(), gather_fill_and_noise()); }

}  // namespace
}  // namespace draftsmith::testing
