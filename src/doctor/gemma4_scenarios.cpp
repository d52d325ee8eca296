#include <cmath>

#include "doctor/scenarios.h"
#include "ops/norm.h"
#include "ops/rope.h"
#include "ops/rows.h"

namespace draftsmith::doctor {

Scenario gemma4_rows(int64_t cols) {
  return [=](Workbench& w) {
    constexpr int64_t kRows = 141;
    const ops::SwiGlu geglu{w.random(kRows, 2 * cols, 2), w.output(kRows, cols), ops::Glu::kGeGlu};
    const ops::AddRmsNorm added{w.random(kRows, cols, 0.2F), w.norm_weight(cols), 1e-2F, w.table(std::vector{0.75F}),
                                w.random(kRows, cols)};
    const ops::SoftCap capped{w.random(kRows, cols, 25), 30};
    w.run(geglu);
    w.run(added);
    w.run(capped);
    w.expect("GeGLU", geglu.out, kOneRounding);
    w.expect("added norm", added.out, kOneRounding);
    w.expect("soft cap", capped.x, kOneRounding);
  };
}

Scenario rope_of_whole_heads(int64_t dim) {
  return [=](Workbench& w) {
    constexpr int64_t kRows = 53;
    constexpr float kLargeEpsilon = 1e-2F;
    std::vector<int32_t> positions(kRows);
    for (int32_t row = 0; row < kRows; ++row) positions[row] = row * 61;
    std::vector<float> frequencies(dim / 2);
    for (int64_t i = 0; i < dim / 4; ++i) frequencies[i] = std::pow(0.95F, static_cast<float>(i));
    const ops::RopeTable table{
        w.table(positions), w.table(frequencies), 1, w.dense(DType::kF32, kRows, dim), 0.1F, 122};
    const ops::HeadNormRope rotated{w.random(kRows, 3 * dim, 0.2F), dim, w.norm_weight(dim), kLargeEpsilon, table.out,
                                    w.output(kRows, 3 * dim)};
    w.run(table);
    w.run(rotated);
    w.expect("table", table.out, kFloatSums);
    w.expect("rotated", rotated.out, kOneRounding);
    for (const int64_t width : {dim, dim / 2}) {
      const ops::HeadNorm normalised{w.random(kRows, 3 * dim, 0.2F), width, kLargeEpsilon};
      w.run(normalised);
      w.expect("normalised", normalised.x, kOneRounding);
    }
  };
}

}  // namespace draftsmith::doctor
