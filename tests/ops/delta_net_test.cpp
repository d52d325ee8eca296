#include "ops/delta_net.h"

#include <format>

#include "ops/workbench.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(DeltaNet);

TEST_P(DeltaNet, ConvolutionRestartsAtEachDocument) {
  const Documents documents{1, 2, 28, 3, 63, 1, 1, 40};
  for (const int64_t channels : {24, 1064}) {
    compare_with_reference(device(), [&](Workbench& w) {
      const ops::CausalConv op{.x = w.random(documents.rows(), channels),
                               .weight = w.table(w.draw(channels * ops::CausalConv::kTaps), channels),
                               .positions = w.table(documents.positions),
                               .out = w.output(documents.rows(), channels)};
      w.run(op);
      w.expect("out", op.out, kOneRounding);
    });
  }
}

// The chunked form rounds the state, the residual, T, the update, P and the output.
TEST_P(DeltaNet, RuleMatchesTheTokenByTokenForm) {
  struct Case {
    int64_t key_heads;
    int64_t key_dim;
    int64_t value_heads;
    int64_t value_dim;
    float a_log;     // 3 gives gates of −20 to −300 a token; −6, a memory of thousands of tokens
    float key_mean;  // makes all keys alike, which is hardest for the inverse
  };
  const Documents documents{1, 64, 455, 63, 3, 129, 128, 37};
  for (const Case& c : {Case{2, 128, 6, 128, 0, 0},
                        {1, 128, 3, 128, 3, 0},
                        {1, 128, 2, 128, -6, 0},
                        {2, 128, 2, 128, -2, 1},
                        {2, 16, 10, 16, -1, 0},
                        {1, 72, 4, 256, -3, 0}}) {
    SCOPED_TRACE(std::format("{} by {}, a_log {}, key mean {}", c.key_dim, c.value_dim, c.a_log, c.key_mean));
    compare_with_reference(device(), [&](Workbench& w) {
      const int64_t rows = documents.rows();
      const ops::GatedDeltaRule op{.q = w.random(rows, c.key_heads * c.key_dim),
                                   .k = w.matrix(w.draw(rows * c.key_heads * c.key_dim, 1, c.key_mean), rows),
                                   .v = w.random(rows, c.value_heads * c.value_dim),
                                   .key_dim = c.key_dim,
                                   .a = w.random(rows, c.value_heads, 3),
                                   .b = w.random(rows, c.value_heads, 2),
                                   .a_log = w.table(w.draw(c.value_heads, 0.5F, c.a_log)),
                                   .dt_bias = w.table(w.draw(c.value_heads)),
                                   .document_offsets = w.table(documents.offsets),
                                   .out = w.output(rows, c.value_heads * c.value_dim)};
      w.run(op);
      w.expect("out", op.out, 6 * kOneRounding);
    });
  }
}

}  // namespace
}  // namespace draftsmith::testing
