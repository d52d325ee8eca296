#include "ops/quantise.h"

#include <algorithm>
#include <cmath>

#include "core/fp8.h"
#include "ops/compare.h"

namespace draftsmith::testing {
namespace {

float decoded(int bits) { return static_cast<float>(std::bit_cast<Float8E4M3>(static_cast<uint8_t>(bits))); }

TEST(Fp8, HasTheValuesOfE4M3) {
  EXPECT_EQ(decoded(0x01), 1.0F / 512);
  EXPECT_EQ(decoded(0x08), 1.0F / 64);
  EXPECT_EQ(decoded(0x38), 1);
  EXPECT_EQ(decoded(0xbd), -1.625F);
  EXPECT_EQ(decoded(0x7e), 448);
  EXPECT_TRUE(std::isnan(decoded(0x7f)));
}

TEST(Fp8, RoundsToNearestEvenAndSaturates) {
  for (int low = 0; low < 0x7e; ++low) {
    const float middle = (decoded(low) + decoded(low + 1)) / 2;
    EXPECT_EQ(Float8E4M3(std::nextafter(middle, 0.0F)).bits, low);
    EXPECT_EQ(Float8E4M3(middle).bits, low + low % 2);
    EXPECT_EQ(Float8E4M3(-std::nextafter(middle, 1e3F)).bits, 0x80 + low + 1);
  }
  EXPECT_EQ(Float8E4M3(1e9F).bits, 0x7e);
  EXPECT_EQ(Float8E4M3(NAN).bits & 0x7f, 0x7f);
}

DS_ON_EACH_BACK_END(Quantise);

TEST_P(Quantise, ScalesEachRowOrColumnByItsLargestValue) {
  for (const auto& [rows, cols] :
       {std::pair<int64_t, int64_t>{1, 16}, {301, 328}, {3, 70000}, {70000, 16}, {1000, 1096}}) {
    for (const bool transposed : {false, true}) {
      Workbench w(device(), DType::kBF16);
      std::vector<float> x = w.draw(rows * cols);
      // The magnitudes differ by row and by column, and one column is all zeros.
      for (int64_t i = 0; i < rows * cols; ++i)
        x[i] = i % cols == 3 ? 0 : std::ldexp(x[i], static_cast<int>(i / cols % 9 - i % cols % 13));
      const int64_t out_rows = transposed ? cols : rows;
      const int64_t length = transposed ? rows : cols;
      const ops::Quantise op{w.matrix(x, rows), transposed,
                             w.operand(out_rows, transposed ? round_up(rows, 16) : cols, true)};
      w.run(op);

      std::vector<float> expected(op.out.size());
      for (int64_t row = 0; row < out_rows; ++row) {
        const std::span values(&expected[row * op.out.cols], length);
        for (int64_t i = 0; i < length; ++i) values[i] = x[transposed ? i * cols + row : row * cols + i];
        const float scale = fp8_scale(std::abs(std::ranges::max(values, {}, [](float v) { return std::abs(v); })));
        for (float& value : values) value = static_cast<float>(Float8E4M3(value * (1 / scale))) * scale;
      }
      EXPECT_TRUE(w.read(op.out) == expected) << rows << " by " << cols << ", transposed " << transposed;

      const ops::Convert back{op.out, w.output(op.out.rows, op.out.cols)};
      w.run(back);
      for (float& value : expected) value = static_cast<float>(BFloat16(value));
      EXPECT_TRUE(w.read(back.out) == expected) << rows << " by " << cols << ", widened";
    }
  }
}

}  // namespace
}  // namespace draftsmith::testing
