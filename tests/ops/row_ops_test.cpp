// The operations that treat each row by itself.
#include <cmath>

#include "core/random.h"
#include "ops/loss.h"
#include "ops/norm.h"
#include "ops/rope.h"
#include "ops/rows.h"
#include "ops/swiglu.h"
#include "ops/workbench.h"

namespace draftsmith::testing {
namespace {

constexpr float kEpsilon = 1e-2F;

DS_ON_EACH_BACK_END(RowOps);

TEST_P(RowOps, NormAndSwiGluWriteBf16OrFp8) {
  for (const int64_t cols : {48, 5120, 17408}) {
    for (const bool fp8 : {false, true}) {
      compare_with_reference(device(), [&](Workbench& w) {
        const ops::RmsNorm norm{w.random(13, cols, 0.2F), w.norm_weight(cols), kEpsilon, w.operand(13, cols, fp8)};
        const ops::SwiGlu swiglu{w.random(13, 2 * cols, 3), w.operand(13, cols, fp8)};
        const ops::GatedHeadNorm gated{norm.x, w.random(13, cols, 3), w.norm_weight(cols == 48 ? 16 : 128), kEpsilon,
                                       w.operand(13, cols, fp8)};
        w.run(norm);
        w.run(swiglu);
        w.run(gated);
        w.expect("norm", norm.out, kOneRounding);
        w.expect("swiglu", swiglu.out, kOneRounding);
        w.expect("gated norm", gated.out, kOneRounding);
      });
    }
  }
}

TEST_P(RowOps, NormAndSwiGluRunBackward) {
  for (const auto& [rows, cols] : {std::pair<int64_t, int64_t>{2300, 40}, {37, 5120}}) {
    for (const bool residual : {false, true}) {
      compare_with_reference(device(), [&](Workbench& w) {
        ops::RmsNormBackward norm{.x = w.random(rows, cols, 0.2F),
                                  .weight = w.norm_weight(cols),
                                  .epsilon = kEpsilon,
                                  .d_out = w.random(rows, cols),
                                  .d_weight = w.table(w.draw(cols))};
        if (residual) norm.addend = w.random(rows, cols);
        norm.d_x = residual ? norm.addend : norm.d_out;
        const ops::SwiGluBackward swiglu{w.random(rows, 2 * cols, 3), w.random(rows, cols)};
        w.run(norm);
        w.run(swiglu);
        w.expect("d_x", norm.d_x, kOneRounding);
        w.expect("d_weight", norm.d_weight, kFloatSums);
        w.expect("d_gate_up", swiglu.gate_up, kOneRounding);
        w.expect("activated", swiglu.d_out, kOneRounding);
      });
    }
  }
}

TEST_P(RowOps, HeadsAreNormalisedAndRotatedForwardAndBackward) {
  constexpr int64_t kRows = 531;
  for (const auto& [dim, rotated] : {std::pair<int64_t, int64_t>{256, 64}, {128, 128}, {96, 96}, {32, 8}, {16, 16}}) {
    SCOPED_TRACE(dim);
    compare_with_reference(device(), [&](Workbench& w) {
      std::vector<int32_t> positions(kRows);
      for (int32_t row = 0; row < kRows; ++row) positions[row] = row * 61;
      std::vector<float> frequencies(rotated / 2);
      for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] = std::pow(0.7F, static_cast<float>(i));
      const ops::RopeTable table{w.table(positions), w.table(frequencies), 1.25F, w.dense(DType::kF32, kRows, rotated)};
      const ops::HeadNormRope normed{w.random(kRows, 5 * dim, 0.2F), dim, w.norm_weight(dim), kEpsilon, table.out,
                                     w.output(kRows, 5 * dim)};
      const ops::HeadNormRopeBackward backward{
          normed.x, normed.weight, kEpsilon, table.out, w.random(kRows, 5 * dim), w.table(w.draw(dim))};
      w.run(table);
      w.run(normed);
      w.run(backward);
      w.run(ops::HeadNormRope{.x = normed.x, .head_dim = dim, .table = table.out, .out = normed.x});
      w.expect("table", table.out, kFloatSums);
      w.expect("normalised", normed.out, kOneRounding);
      w.expect("rotated in place", normed.x, kOneRounding);
      w.expect("d_x", backward.gradient, kOneRounding);
      w.expect("d_weight", backward.d_weight, kFloatSums);
    });
  }
}

TEST_P(RowOps, CrossEntropyGivesLossesPredictionsAndGradients) {
  constexpr int64_t kRows = 9;
  for (const auto& [vocabulary, fp8] : {std::pair<int64_t, bool>{101, false}, {248320, false}, {4112, true}}) {
    compare_with_reference(device(), [&](Workbench& w) {
      std::vector<float> values = w.draw(kRows * vocabulary, 4, -30);
      values[7] = values[vocabulary - 2] = 200;  // a tie, which a plain exponential would overflow on
      std::vector<int32_t> labels(kRows);
      for (int64_t row = 0; row < kRows; ++row)
        labels[row] = static_cast<int32_t>((vocabulary - 1) * row / (kRows - 1));
      const auto by_row = [&](DType dtype) { return w.dense(dtype, 1, kRows); };
      const ops::CrossEntropy op{w.matrix(values, kRows), w.table(labels), by_row(DType::kF32), by_row(DType::kF32),
                                 by_row(DType::kI32)};
      const ops::CrossEntropyBackward backward{op.logits, op.labels, op.log_sum_exp,
                                               w.table(w.draw(kRows, 1e-5F, 1e-4F)),
                                               fp8 ? w.operand(kRows, vocabulary, true) : op.logits};
      w.run(op);
      w.run(backward);
      w.expect("losses", op.losses, kFloatSums);
      w.expect("predictions", op.predictions, kExact);
      w.expect("gradient", backward.out, kOneRounding);
      EXPECT_EQ(w.read(op.predictions)[0], 7);
    });
  }
}

TEST_P(RowOps, GatherFillAndNoiseAreTheSameEverywhere) {
  compare_with_reference(device(), [&](Workbench& w) {
    const ops::GatherRows gather{w.random(9, 1096), w.table(std::vector<int32_t>{8, -1, 0, 8}), w.output(4, 1096)};
    const ops::Fill fill{w.dense(gather.out.dtype, 3, 3001), 2, 0.5F, 77};
    const ops::AddNoise noise{w.random(3, 2104), w.table(std::vector<uint64_t>{mix(1), mix(2), mix(3)}, 3), 0.5F};
    w.run(gather);
    w.run(fill);
    w.run(noise);
    w.expect("gathered", gather.out, kExact);
    w.expect("filled", fill.out, kExact);
    w.expect("noisy", noise.x, kOneRounding);
  });
}

}  // namespace
}  // namespace draftsmith::testing
