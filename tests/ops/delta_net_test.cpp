#include <format>

#include "ops/compare.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(DeltaNet);

TEST_P(DeltaNet, ConvolutionRestartsAtEachDocument) {
  for (const int64_t channels : {24, 1064}) compare_with_reference(device(), convolution(channels));
}

TEST_P(DeltaNet, DocumentsContinueStoredInputsAndStates) {
  for (const int64_t channels : {24, 1064}) compare_with_reference(device(), convolution(channels, true));
  for (const DeltaHeads& heads : {DeltaHeads{2, 128, 6, 128, -4, 0}, {2, 16, 10, 16, -1, 0}, {1, 72, 4, 256, -3, 0}})
    compare_with_reference(device(), delta_rule(heads, true));
}

TEST_P(DeltaNet, RuleMatchesTheTokenByTokenForm) {
  for (const DeltaHeads& c : {DeltaHeads{2, 128, 6, 128, 0, 0},
                              {1, 128, 3, 128, 3, 0},
                              {1, 128, 2, 128, -6, 0},
                              {2, 128, 2, 128, -2, 1},
                              {2, 16, 10, 16, -1, 0},
                              {1, 72, 4, 256, -3, 0}}) {
    SCOPED_TRACE(std::format("{} by {}, a_log {}, key mean {}", c.key_dim, c.value_dim, c.a_log, c.key_mean));
    compare_with_reference(device(), delta_rule(c));
  }
}

}  // namespace
}  // namespace draftsmith::testing
