#include "doctor/scenarios.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "ops/delta_net.h"
#include "ops/glu_matmul.h"
#include "ops/loss.h"
#include "ops/norm.h"
#include "ops/optimizer.h"
#include "ops/quantise.h"
#include "ops/rope.h"
#include "ops/rows.h"
#include "ops/swiglu.h"

namespace draftsmith::doctor {
namespace {

using Form = ops::Matmul::Form;

constexpr float kEpsilon = 1e-2F;

ops::Attention make_attention(Workbench& w, const Heads& heads, const std::vector<ops::KeySpans>& spans, int64_t keys,
                              float q_deviation) {
  const int64_t queries = std::ssize(spans);
  return {.q = w.random(queries, heads.count * heads.dim, q_deviation),
          .k = w.random(keys, heads.kv_count * heads.dim),
          .v = w.random(keys, heads.kv_count * heads.dim),
          .spans = w.table(spans, queries),
          .head_dim = heads.dim,
          .out = w.output(queries, heads.count * heads.dim),
          .log_sum_exp = w.dense(DType::kF32, queries, heads.count)};
}

}  // namespace

ops::Matmul MatmulCase::make(Workbench& w) const {
  ops::Matmul op{.form = form};
  op.a = op.a_is_transposed() ? w.random(depth, rows) : w.random(rows, depth);
  op.b = op.b_is_transposed() ? w.random(cols, depth) : w.random(depth, cols);
  if (bias) op.bias = w.random(1, cols, 8);
  op.out = w.matrix(w.draw(rows * cols, 8), rows, form == Form::kWeightGradient ? DType::kF32 : op.a.dtype);
  if (accumulates) op.addend = op.out;
  return op;
}

Scenario matmul(const MatmulCase& shape) {
  return [=](Workbench& w) {
    const ops::Matmul op = shape.make(w);
    w.run(op);
    w.expect("out", op.out, op.form == Form::kWeightGradient ? kFloatSums : kOneRounding);
  };
}

Scenario fp8_round_trip() {
  return [](Workbench& w) {
    const ops::Quantise narrow{w.random(37, 5120), false, w.operand(37, 5120, true)};
    const ops::Convert widen{narrow.out, w.output(37, 5120)};
    w.run(narrow);
    w.run(widen);
    w.expect("widened", widen.out, 0);
  };
}

// Three roundings are allowed: the device and the reference each round their result, and the portable path also rounds
// before it scales.
Scenario matmul_in_fp8(const MatmulCase& shape) {
  return [=](Workbench& w) {
    const ops::Matmul op = shape.make(w);
    w.run(std::function<void()>([&] { ops::run_matmul_in_fp8(w.device(), op); }));
    w.expect("out", op.out, 3 * kOneRounding);
  };
}

std::vector<ops::KeySpans> BlockPattern::spans(const Documents& documents) const {
  std::vector<ops::KeySpans> all;
  auto block = static_cast<int32_t>(documents.rows());
  for (int32_t anchor = 0; anchor < documents.rows(); ++anchor) {
    if (documents.positions[anchor] > 0 && mix(anchor) % spacing != 0) continue;
    for (int32_t position = 0; position < size; ++position) {
      all.push_back({std::clamp(anchor + position + 1 - window, anchor - documents.positions[anchor], anchor), anchor,
                     block, block + (causal ? position + 1 : size)});
    }
    block += size;
  }
  return all;
}

ops::AttentionBackward make_block_attention(Workbench& w, const Heads& heads, const BlockPattern& pattern,
                                            const Documents& documents) {
  const std::vector<ops::KeySpans> spans = pattern.spans(documents);
  const ops::Attention op = make_attention(w, heads, spans, documents.rows() + std::ssize(spans), 1);
  return {op, w.random(op.q.rows, op.q.cols), w.output(op.q.rows, op.q.cols), w.output(op.k.rows, op.k.cols),
          w.output(op.k.rows, op.k.cols)};
}

// The attention weights and the output are each rounded, and a gated output is rounded once more.
Scenario causal_attention(const Heads& heads, bool gated) {
  return [=](Workbench& w) {
    const Documents documents{1, 413, 64, 3, 130, 81};
    // Widely spread scores make the running maximum change.
    ops::Attention op =
        make_attention(w, heads, ops::causal_spans(documents.positions), documents.rows(), gated ? 1 : 12);
    if (gated) op.gate = w.random(op.q.rows, op.q.cols);
    if (heads.has_sinks) op.sinks = w.table(w.draw(heads.count, 10, 25));
    w.run(op);
    w.expect("out", op.out, (gated ? 3 : 2) * kOneRounding);
    w.expect("log_sum_exp", op.log_sum_exp, kFloatSums);
  };
}

// A gradient suffers three roundings: of the output, of the scores' gradient, and of itself.
Scenario block_attention(const Heads& heads, const BlockPattern& pattern) {
  return [=](Workbench& w) {
    const ops::AttentionBackward op = make_block_attention(w, heads, pattern, {701, 1, 66, 259});
    w.run(op.forward);
    w.run(op);
    w.expect("out", op.forward.out, 2 * kOneRounding);
    w.expect("d_q", op.d_q, 3 * kOneRounding);
    w.expect("d_k", op.d_k, 3 * kOneRounding);
    w.expect("d_v", op.d_v, 2 * kOneRounding);
  };
}

Scenario convolution(int64_t channels, bool continues) {
  return [=](Workbench& w) {
    const Documents documents{1, 2, 28, 3, 63, 1, 1, 40};
    ops::CausalConv op{.x = w.random(documents.rows(), channels),
                       .weight = w.table(w.draw(channels * ops::CausalConv::kTaps), channels),
                       .positions = w.table(documents.positions),
                       .out = w.output(documents.rows(), channels)};
    if (continues) {
      // Every third document starts from zeros, and each of the others from three rows of its own.
      std::vector<int32_t> history_rows;
      for (int32_t document = -1; const int32_t position : documents.positions) {
        document += position == 0 ? 1 : 0;
        for (int32_t back = 1; back < ops::CausalConv::kTaps; ++back)
          history_rows.push_back(back > position && document % 3 != 0 ? 3 * document + 3 + position - back : -1);
      }
      op.history = w.random(3 * std::ssize(documents.offsets), channels);
      op.history_rows = w.table(history_rows, documents.rows());
    }
    w.run(op);
    w.expect("out", op.out, kOneRounding);
  };
}

// The chunked form rounds the state, the residual, T, the update, P and the output.
Scenario delta_rule(const DeltaHeads& heads, bool continues) {
  return [=](Workbench& w) {
    const Documents documents{1, 64, 455, 63, 3, 129, 128, 37};
    const int64_t rows = documents.rows();
    ops::GatedDeltaRule op{.q = w.random(rows, heads.key_heads * heads.key_dim),
                           .k = w.matrix(w.draw(rows * heads.key_heads * heads.key_dim, 1, heads.key_mean), rows),
                           .v = w.random(rows, heads.value_heads * heads.value_dim),
                           .key_dim = heads.key_dim,
                           .a = w.random(rows, heads.value_heads, 3),
                           .b = w.random(rows, heads.value_heads, 2),
                           .a_log = w.table(w.draw(heads.value_heads, 0.5F, heads.a_log)),
                           .dt_bias = w.table(w.draw(heads.value_heads)),
                           .document_offsets = w.table(documents.offsets),
                           .out = w.output(rows, heads.value_heads * heads.value_dim)};
    if (continues) {
      const auto slots = [](int32_t from, int32_t to) { return ops::SequenceSlot{.slot = to, .initial_slot = from}; };
      op.sequence_slots = w.table(std::vector{slots(0, 2), slots(-1, 3), slots(1, -1), slots(1, 4), slots(0, -1),
                                              slots(-1, -1), slots(0, 5), slots(1, 6)},
                                  op.documents());
      op.states = w.table(w.draw(7 * op.v.cols * heads.key_dim, 0.3F), 7);
    }
    w.run(op);
    w.expect("out", op.out, 6 * kOneRounding);
    if (continues) w.expect("states", op.states, 6 * kOneRounding);
  };
}

Scenario glu_matmul(const GluMatmulCase& shape) {
  return [=](Workbench& w) {
    const auto operand = [&](int64_t rows, float deviation) {
      const Tensor values = w.random(rows, shape.depth, deviation);
      if (!shape.fp8) return values;
      const Tensor quantised = w.operand(rows, shape.depth, true);
      w.run(ops::Quantise{.x = values, .out = quantised});
      return quantised;
    };
    const Tensor x = operand(shape.rows, 1);
    const Tensor weight = operand(2 * shape.cols, 1 / std::sqrt(static_cast<float>(shape.depth)));
    const Tensor out = w.output(shape.rows, shape.cols);
    if (std::ranges::count(w.device().operation_names(), ops::GluMatmul::kName) > 0) {
      w.run(ops::GluMatmul{x, weight, out, shape.glu});
    } else {
      const Tensor gate_up = w.output(shape.rows, 2 * shape.cols);
      w.run(ops::Matmul{.a = x, .b = weight, .out = gate_up});
      w.run(ops::SwiGlu{gate_up, out, shape.glu});
    }
    // The gate, up and their product are each rounded.
    w.expect("out", out, 3 * kOneRounding);
  };
}

Scenario norms_and_swiglu(int64_t cols, bool fp8) {
  return [=](Workbench& w) {
    const ops::RmsNorm norm{w.random(13, cols, 0.2F), w.norm_weight(cols), kEpsilon, w.operand(13, cols, fp8)};
    const ops::SwiGlu swiglu{w.random(13, 2 * cols, 3), w.operand(13, cols, fp8)};
    const ops::GatedHeadNorm gated{norm.x, w.random(13, cols, 3), w.norm_weight(cols % 128 == 0 ? 128 : 16), kEpsilon,
                                   w.operand(13, cols, fp8)};
    w.run(norm);
    w.run(swiglu);
    w.run(gated);
    w.expect("norm", norm.out, kOneRounding);
    w.expect("swiglu", swiglu.out, kOneRounding);
    w.expect("gated norm", gated.out, kOneRounding);
  };
}

Scenario norm_and_swiglu_backward(int64_t rows, int64_t cols, bool residual) {
  return [=](Workbench& w) {
    ops::RmsNormBackward norm{.x = w.random(rows, cols, 0.2F),
                              .weight = w.norm_weight(cols),
                              .epsilon = kEpsilon,
                              .d_out = w.random(rows, cols),
                              .d_weight = w.table(w.draw(cols))};
    if (residual) norm.addend = w.random(rows, cols);
    norm.d_x = residual ? norm.addend : norm.d_out;
    const ops::SwiGluBackward swiglu{w.random(rows, 2 * cols, 3), w.random(rows, cols),
                                     residual ? w.operand(rows, 2 * cols, true) : Tensor{}};
    w.run(norm);
    w.run(swiglu);
    w.expect("d_x", norm.d_x, kOneRounding);
    w.expect("d_weight", norm.d_weight, kFloatSums);
    w.expect("d_gate_up", swiglu.gate_up, kOneRounding);
    w.expect("activated", swiglu.d_out, kOneRounding);
    if (swiglu.in_fp8) w.expect("d_gate_up in FP8", swiglu.in_fp8, kOneRounding);
  };
}

Scenario deferred_scales(int64_t cols) {
  return [=](Workbench& w) {
    const Documents documents{1, 2, 30, 3, 41};
    const int64_t rows = documents.rows();
    const auto input = [&](int64_t width) {
      Tensor x = w.random(rows, width);
      x.scales = w.table(w.draw(rows, 0.5F, 1.5F)).row<float>();
      x.col_scales = w.norm_weight(width).row<float>();
      return x;
    };
    const ops::SwiGlu swiglu{input(2 * cols), w.output(rows, cols)};
    const ops::SwiGluBackward backward{swiglu.gate_up, input(cols)};
    const ops::GatedHeadNorm gated{w.random(rows, cols), input(cols), w.norm_weight(16), kEpsilon,
                                   w.output(rows, cols)};
    const ops::CausalConv conv{input(cols), w.table(w.draw(cols * ops::CausalConv::kTaps), cols),
                               w.table(documents.positions), w.output(rows, cols)};
    const ops::HeadNormRope rope{input(cols),         16, w.norm_weight(16), kEpsilon, w.table(w.draw(rows * 8), rows),
                                 w.output(rows, cols)};
    const ops::Scale scale{input(cols)};
    w.run(swiglu);
    w.run(backward);
    w.run(gated);
    w.run(conv);
    w.run(rope);
    w.run(scale);
    w.expect("swiglu", swiglu.out, kOneRounding);
    w.expect("d_gate_up", backward.gate_up.without_scales(), kOneRounding);
    w.expect("activated", backward.d_out.without_scales(), kOneRounding);
    w.expect("gated norm", gated.out, kOneRounding);
    w.expect("convolution", conv.out, kOneRounding);
    w.expect("rotated", rope.out, kOneRounding);
    w.expect("scaled", scale.x.without_scales(), kOneRounding);
  };
}

Scenario rope(int64_t dim, int64_t rotated) {
  return [=](Workbench& w) {
    constexpr int64_t kRows = 531;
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
  };
}

Scenario cross_entropy(int64_t vocabulary, bool fp8) {
  return [=](Workbench& w) {
    constexpr int64_t kRows = 9;
    std::vector<float> values = w.draw(kRows * vocabulary, 4, -30);
    values[7] = values[vocabulary - 2] = 200;  // a plain exponential would overflow on these
    std::vector<int32_t> labels(kRows);
    for (int64_t row = 0; row < kRows; ++row) labels[row] = static_cast<int32_t>((vocabulary - 1) * row / (kRows - 1));
    const auto by_row = [&](DType dtype) { return w.dense(dtype, 1, kRows); };
    const ops::CrossEntropy op{w.matrix(values, kRows), w.table(labels), by_row(DType::kF32), by_row(DType::kF32),
                               by_row(DType::kI32)};
    const ops::CrossEntropyBackward backward{op.logits, op.labels, op.log_sum_exp, w.table(w.draw(kRows, 1e-5F, 1e-4F)),
                                             fp8 ? w.operand(kRows, vocabulary, true) : op.logits};
    w.run(op);
    w.run(backward);
    w.expect("predictions", op.predictions, kExact);
    w.expect("losses", op.losses, kFloatSums);
    w.expect("gradient", backward.out, kOneRounding);
  };
}

Scenario gather_fill_and_noise() {
  return [](Workbench& w) {
    const ops::GatherRows gather{w.random(9, 1096), w.table(std::vector<int32_t>{8, -1, 0, 8}), w.output(4, 1096)};
    const ops::Fill fill{w.dense(gather.out.dtype, 3, 3001), 2, 0.5F, 77};
    const ops::AddNoise noise{w.random(3, 2104), w.table(std::vector<uint64_t>{mix(1), mix(2), mix(3)}, 3), 0.5F};
    w.run(gather);
    w.run(fill);
    w.run(noise);
    const ops::Scale scale{w.random(3, 1096), 0.22F};
    w.run(scale);
    w.expect("scaled", scale.x, kOneRounding);
    w.expect("gathered", gather.out, kExact);
    w.expect("filled", fill.out, kExact);
    w.expect("noisy", noise.x, kOneRounding);
  };
}

Scenario optimizer_step() {
  return [](Workbench& w) {
    constexpr int64_t kSize = 40008;
    const ops::AdamW op{{0.1F, 0.9F, 0.99F, 1e-2F, 0.3F, 1.5F, 7, 1},
                        w.table(w.draw(kSize)),
                        w.table(w.draw(kSize)),
                        w.table(w.draw(kSize)),
                        w.table(w.draw(kSize, 0.1F, 1)),
                        w.table(std::vector{0.0F})};
    w.run(ops::AddDot{op.gradient, op.gradient, op.squared_norm});
    w.run(op);
    w.expect("squared norm", op.squared_norm, kFloatSums);
    w.expect("master", op.master, kFloatSums);
    w.expect("variance", op.variance, kFloatSums);
  };
}

}  // namespace draftsmith::doctor
