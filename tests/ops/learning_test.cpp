#include "ops/compare.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(Learning);

TEST_P(Learning, BlockConvolutionAndItsGradients) {
  compare_with_reference(device(), block_convolution(1, 2, 48));
  compare_with_reference(device(), block_convolution(5, 16, 1072));
  compare_with_reference(device(), block_convolution(700, 3, 64));
}

TEST_P(Learning, TopCandidatesBreakTiesByTheLowestId) {
  compare_with_reference(device(), top_candidates(19, 16));
  compare_with_reference(device(), top_candidates(4099, 32));
  compare_with_reference(device(), top_candidates(248323, 16));
}

TEST_P(Learning, SelectorAndItsGradients) {
  compare_with_reference(device(), selection(256, 16));
  compare_with_reference(device(), selection(24, 5));
  compare_with_reference(device(), selection(24, 5, 0.7F));
  compare_with_reference(device(), selection(264, 32));
}

TEST_P(Learning, MixedLossesWithPacedWeights) {
  compare_with_reference(device(), mixed_loss(101, {0, 0, 1}, false));
  compare_with_reference(device(), mixed_loss(248323, {0.2F, 0.5F, 0.7F}, false));
  compare_with_reference(device(), mixed_loss(4112, {0, 1, 0.5F}, true));
}

TEST_P(Learning, ConfidenceLossAndItsGradients) {
  compare_with_reference(device(), confidence_loss(1096, 256, true));
  compare_with_reference(device(), confidence_loss(256, 0, false));
}

TEST_P(Learning, MuonsParts) {
  for (const DType narrow : {DType::kBF16, DType::kF16}) compare_with_reference(device(), muon_parts(narrow));
}

TEST_P(Learning, SymmetricMatmuls) {
  compare_with_reference(device(), symmetric_matmuls(8, 24));
  compare_with_reference(device(), symmetric_matmuls(192, 64));
  compare_with_reference(device(), symmetric_matmuls(1224, 680));
}

}  // namespace
}  // namespace draftsmith::testing
