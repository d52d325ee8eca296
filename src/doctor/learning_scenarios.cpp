#include <cmath>

#include "core/random.h"
#include "doctor/scenarios.h"
#include "ops/block_conv.h"
#include "ops/confidence.h"
#include "ops/optimizer.h"
#include "ops/rows.h"
#include "ops/selector.h"

namespace draftsmith::doctor {
namespace {

std::vector<int32_t> ids_below(int64_t limit, int64_t count, uint64_t key) {
  std::vector<int32_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(random_key(key, i) % limit);
  return ids;
}

}  // namespace

Scenario block_convolution(int64_t blocks, int64_t block_size, int64_t channels) {
  return [=](Workbench& w) {
    const int64_t rows = blocks * block_size;
    const int64_t taps = channels / 8;
    ops::BlockConv op{w.random(rows, channels), w.random(rows, 2 * taps).col_range(taps, taps),
                      w.table(w.draw(2 * channels), 2), block_size, w.random(rows, channels)};
    op.out = op.addend;
    const ops::BlockConvBackward backward{op, w.random(rows, channels), op.x, w.table(w.draw(2 * channels), 2)};
    w.run(op);
    w.run(backward);
    w.expect("out", op.out, kOneRounding);
    w.expect("d_x", backward.d_x, kOneRounding);
    w.expect("d_dynamic", {op.dynamic.data - taps * size_of(op.x.dtype), op.x.dtype, rows, 2 * taps, op.dynamic.stride},
             kOneRounding);
    w.expect("d_base", backward.d_base, kFloatSums);
  };
}

Scenario top_candidates(int64_t vocabulary, int64_t count) {
  return [=](Workbench& w) {
    constexpr int64_t kRows = 5;
    std::vector<float> values = w.draw(kRows * vocabulary, 4);
    // In the first row all logits are equal. In the second, the largest are side by side at the very end.
    std::fill_n(values.begin(), vocabulary, -3.0F);
    for (int64_t i = 1; i <= count; ++i) values[2 * vocabulary - i] = 100 - std::floor(static_cast<float>(i) / 2);
    const ops::TopK op{w.matrix(values, kRows),
                       {w.dense(DType::kI32, kRows, count), w.dense(DType::kF32, kRows, count)}};
    w.run(op);
    w.expect("ids", op.out.ids, kExact);
    w.expect("logits", op.out.logits, kExact);
  };
}

Scenario selection(int64_t rank, int64_t count, float temperature) {
  return [=](Workbench& w) {
    constexpr int64_t kBlocks = 37;
    constexpr int64_t kRows = 7 * kBlocks;
    constexpr int64_t kVocabulary = 4100;
    // Token 2051 is in every row, except that some may hold token 3 instead. The two share an owner in AddToRows.
    std::vector<int32_t> ids = ids_below(kVocabulary / count - 1, kRows * count, 1);
    std::vector<int32_t> labels(kRows);
    for (int64_t i = 0; i < kRows * count; ++i) ids[i] = static_cast<int32_t>(ids[i] * count + i % count);
    for (int64_t row = 0; row < kRows; ++row) {
      ids[row * count + 2051 % count] = row % 5 == 0 && 2048 % count == 0 ? 3 : 2051;
      labels[row] = row % 4 == 0 ? kVocabulary - 1 : ids[row * count + row % count];
    }
    const ops::Selector selector{{w.table(ids, kRows), w.table(w.draw(kRows * count), kRows)},
                                 w.random(kRows, rank),
                                 w.random(kVocabulary, rank, 0.5F),
                                 w.random(kVocabulary, rank, 0.25F)};
    std::vector<uint64_t> keys(kRows);
    for (int64_t row = 0; row < kRows; ++row) keys[row] = mix(row);
    const ops::SelectPath path{selector,
                               w.table(ids_below(kVocabulary, kBlocks, 2)),
                               w.dense(DType::kI32, 1, kRows),
                               temperature,
                               w.table(keys, kRows),
                               w.table(std::vector<float>(kRows * count), kRows)};
    const ops::SelectorLoss loss{selector,
                                 w.table(ids_below(kVocabulary, kRows, 3)),
                                 w.dense(DType::kI32, 1, kRows),
                                 w.table(labels),
                                 w.table(w.draw(kRows, 0.1F, 1)),
                                 w.dense(DType::kF32, 1, kRows),
                                 w.dense(DType::kF32, kRows, count),
                                 w.dense(DType::kF32, kRows, rank),
                                 w.dense(DType::kF32, kRows, rank),
                                 selector.hidden};
    const ops::AddToRows spread{loss.gates, selector.candidates.ids, loss.d_scores,
                                w.table(w.draw(kVocabulary * rank), kVocabulary)};
    const ops::AddFromRows gather{w.random(kVocabulary, 1096), spread.indices, spread.factors, w.random(kRows, 1096)};
    w.run(path);
    w.run(loss);
    w.run(spread);
    w.run(ops::AddToRows{loss.d_previous, loss.previous.reshaped(kRows, 1), {}, spread.table});
    w.run(gather);
    w.expect("path", path.tokens, kExact);
    if (temperature > 0) w.expect("scores", path.scores, kFloatSums);
    w.expect("predictions", loss.predictions, kExact);
    w.expect("losses", loss.losses, kFloatSums);
    w.expect("d_scores", loss.d_scores, kFloatSums);
    w.expect("d_hidden", loss.d_hidden, kOneRounding);
    w.expect("d_codebook", spread.table, kFloatSums);
    w.expect("d_states", gather.out, kOneRounding);
  };
}

Scenario confidence_loss(int64_t hidden, int64_t rank, bool has_overlaps) {
  return [=](Workbench& w) {
    constexpr int64_t kRows = 150;
    const int64_t width = hidden + rank + ops::ConfidenceLoss::kBiasWidth;
    const ops::ConfidenceLoss op{.states = w.random(kRows, hidden),
                                 .embedded = rank > 0 ? w.random(kRows, rank) : Tensor{},
                                 .parameters = w.table(w.draw(width, 0.05F)),
                                 .overlaps = has_overlaps ? w.table(w.draw(kRows, 0.1F, 0.5F)) : Tensor{},
                                 .predictions = w.table(ids_below(3, kRows, 1)),
                                 .labels = w.table(ids_below(3, kRows, 2)),
                                 .weights = w.table(w.draw(kRows, 1, 10)),
                                 .losses = w.dense(DType::kF32, 1, kRows),
                                 .d_logits = w.dense(DType::kF32, 1, kRows),
                                 .d_states = w.random(kRows, hidden),
                                 .d_embedded = rank > 0 ? w.table(w.draw(kRows * rank), kRows) : Tensor{},
                                 .d_parameters = w.table(w.draw(width))};
    w.run(op);
    w.expect("losses", op.losses, kFloatSums);
    w.expect("d_states", op.d_states, kOneRounding);
    if (rank > 0) w.expect("d_embedded", op.d_embedded, kFloatSums);
    w.expect("d_parameters", op.d_parameters, kFloatSums);
  };
}

Scenario mixed_loss(int64_t vocabulary, const ops::LossMix& mix, bool fp8) {
  return [=](Workbench& w) {
    constexpr int64_t kRows = 9;
    const auto statistics = [&](int64_t rows) {
      const auto by_row = [&](DType dtype) { return w.dense(dtype, 1, rows); };
      return ops::CrossEntropy{w.random(rows, vocabulary, 4), w.table(ids_below(vocabulary, rows, 4)),
                               by_row(DType::kF32), by_row(DType::kF32), by_row(DType::kI32)};
    };
    const ops::CrossEntropy teacher = statistics(4);
    const ops::CrossEntropy student = statistics(kRows);
    const ops::PaceWeights pace{w.table(w.draw(kRows, 0.2F, 1)), w.table(std::vector<int32_t>{0, 5, 6, kRows}),
                                w.table(w.draw(kRows, 1e-5F, 1e-4F))};
    const ops::MixedLoss op{{student.logits, student.labels, student.log_sum_exp, pace.weights,
                             fp8 ? w.operand(kRows, vocabulary, true) : student.logits},
                            teacher.logits,
                            teacher.log_sum_exp,
                            w.table(ids_below(4, kRows, 5)),
                            mix,
                            student.losses};
    w.run(teacher);
    w.run(ops::GatherRows{teacher.predictions.reshaped(4, 1), op.teacher_rows, student.labels.reshaped(kRows, 1)});
    w.run(student);
    w.run(pace);
    w.run(op);
    w.expect("labels", student.labels, kExact);
    w.expect("weights", pace.weights, kFloatSums);
    w.expect("losses", op.losses, kFloatSums);
    w.expect("gradient", op.student.out, kOneRounding);
  };
}

Scenario symmetric_matmuls(int64_t side, int64_t depth) {
  return [=](Workbench& w) {
    const DType dtype = w.is_reference() ? DType::kF32 : DType::kF16;
    const auto operand = [&](int64_t rows) { return w.matrix(w.draw(side * depth, 0.125F), rows, dtype); };
    const ops::SymmetricMatmul of_columns{{.form = ops::Matmul::Form::kWeightGradient,
                                           .a = operand(depth),
                                           .b = operand(depth),
                                           .out = w.output(side, side, dtype)}};
    const ops::SymmetricMatmul of_rows{{.a = operand(side),
                                        .b = operand(side),
                                        .addend = of_columns.matmul.out,
                                        .out = w.output(side, side, dtype),
                                        .scale = 2,
                                        .addend_scale = 0.75F},
                                       3.5F};
    w.run(of_columns);
    w.run(of_rows);
    // F16 has three more bits than BF16. The second result is rounded in its addend, and again with its diagonal.
    w.expect("product of columns", of_columns.matmul.out, kOneRounding / 8);
    w.expect("product of rows", of_rows.matmul.out, 3 * kOneRounding / 8);
  };
}

Scenario muon_parts(DType narrow) {
  return [=](Workbench& w) {
    const DType dtype = w.is_reference() ? DType::kF32 : narrow;
    constexpr int64_t kSize = 40008;
    const ops::Nesterov momentum{w.table(w.draw(kSize)), w.table(w.draw(kSize)), 0.5F};
    const ops::ToUnitNorm unit{momentum.gradient, w.table(std::vector{9.0F}), w.output(1, kSize, dtype)};
    const ops::Descend descend{w.matrix(w.draw(kSize), 1, dtype), 0.9F, 0.3F, w.table(w.draw(kSize)),
                               w.dense(DType::kBF16, 1, kSize)};
    ops::Matmul op = MatmulCase{ops::Matmul::Form::kInputGradient, 45, 112, 528}.make(w);
    op.addend = w.random(45, 112, 16);
    op.scale = 2;
    op.addend_scale = -4.75F;
    w.run(momentum);
    w.run(unit);
    w.run(descend);
    w.run(op);
    w.expect("momentum", momentum.momentum, kFloatSums);
    w.expect("direction", unit.out, kOneRounding);
    w.expect("master", descend.master, kFloatSums);
    w.expect("rounded", descend.rounded, kOneRounding);
    w.expect("scaled matmul", op.out, kOneRounding);
  };
}

}  // namespace draftsmith::doctor
