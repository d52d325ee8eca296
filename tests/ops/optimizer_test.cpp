#include "ops/optimizer.h"

#include <cmath>
#include <numeric>

#include "ops/compare.h"

namespace draftsmith::testing {
namespace {

DS_ON_EACH_BACK_END(Optimizer);

TEST_P(Optimizer, DotProductAddsToItsTotal) {
  for (const int64_t size : {1, 1027, 3000001}) {
    Workbench w(device(), DType::kBF16);
    const std::vector<float> a = w.draw(size, 1, 1);
    const std::vector<float> b = w.draw(size, 1, 2);
    const ops::AddDot op{w.table(a), w.table(b), w.table(std::vector<float>{5})};
    w.run(op);
    const double expected = std::inner_product(a.begin(), a.end(), b.begin(), 5.0);
    EXPECT_NEAR(w.read(op.total)[0], expected, kFloatSums * std::abs(expected));
  }
}

TEST_P(Optimizer, AdamWClipsDecaysAndRounds) {
  constexpr int64_t kSize = 40008;
  for (const float norm : {0.5F, 4.0F}) {
    Workbench w(device(), DType::kBF16);
    const auto gradient = w.draw(kSize), mean = w.draw(kSize), variance = w.draw(kSize, 0.1F, 1);
    std::vector<float> master = w.draw(kSize);
    const ops::AdamW op{{0.1F, 0.9F, 0.99F, 1e-2F, 0.3F, 1.5F, 7, 1},
                        w.table(gradient),
                        w.table(master),
                        w.table(mean),
                        w.table(variance),
                        w.table(std::vector{norm * norm}),
                        w.dense(DType::kBF16, 1, kSize)};
    w.run(op);
    std::vector<float> new_mean(kSize), new_variance(kSize);
    for (int64_t i = 0; i < kSize; ++i) {
      const float clipped = gradient[i] / std::max(norm, 1.0F);
      new_mean[i] = 0.9F * mean[i] + 0.1F * clipped;
      new_variance[i] = 0.99F * variance[i] + 0.01F * clipped * clipped;
      master[i] = master[i] * (1 - 0.1F * 0.3F) - 0.1F * 1.5F * new_mean[i] / (std::sqrt(7 * new_variance[i]) + 1e-2F);
    }
    EXPECT_LE(relative_error(w.read(op.mean), new_mean), kFloatSums);
    EXPECT_LE(relative_error(w.read(op.variance), new_variance), kFloatSums);
    EXPECT_LE(relative_error(w.read(op.master), master), kFloatSums);
    EXPECT_LE(relative_error(w.read(op.rounded), master), kOneRounding);
  }
}

}  // namespace
}  // namespace draftsmith::testing
