#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "doctor/scenarios.h"
#include "ops/experts.h"
#include "ops/quantise.h"

namespace draftsmith::doctor {
namespace {

std::vector<int32_t> uneven_choices(const ExpertsCase& shape) {
  std::vector<int32_t> choices;
  for (uint64_t draw = 0; std::ssize(choices) < shape.tokens * shape.top_k; ++draw) {
    const int64_t made = std::ssize(choices) % shape.top_k;
    const auto below = [&](uint64_t key) { return static_cast<int32_t>(mix(key) % (shape.experts - 1)); };
    const int32_t expert = made == 0 ? 1 : 1 + std::min(below(2 * draw), below(2 * draw + 1));
    if (std::count(choices.end() - made, choices.end(), expert) == 0) choices.push_back(expert);
  }
  return choices;
}

// The rows differ in size, so that a wrong FP8 scale shows.
Tensor uneven_rows(Workbench& w, int64_t rows, int64_t cols, float deviation, bool fp8, bool has_five_levels = false) {
  std::vector<float> values = w.draw(rows * cols, deviation);
  for (int64_t i = 0; i < rows * cols; ++i) {
    if (has_five_levels) values[i] = deviation * std::clamp(std::round(values[i] / deviation), -2.0F, 2.0F);
    values[i] *= mix(i / cols) % 2 == 0 ? 1 : 0.5F;
  }
  const Tensor matrix = w.matrix(values, rows);
  if (!fp8) return matrix;
  const ops::Quantise rounding{matrix, false, w.operand(rows, cols, true)};
  w.run(rounding);
  return rounding.out;
}

}  // namespace

Scenario routing(int64_t experts, int64_t top_k, bool renormalise, bool adjusted) {
  return [=](Workbench& w) {
    constexpr int64_t kTokens = 43;
    std::vector<float> logits = w.draw(kTokens * experts, 3, -2);
    std::fill_n(logits.begin(), experts, 150.0F);  // a plain exponential would overflow on these
    ops::RouteTokens op{w.matrix(logits, kTokens, DType::kF32), renormalise, w.dense(DType::kI32, kTokens, top_k),
                        w.dense(DType::kF32, kTokens, top_k)};
    if (adjusted) {
      op.bias = w.table(w.draw(experts));
      op.expert_scales = w.norm_weight(experts);
    }
    w.run(op);
    w.expect("experts", op.experts, kExact);
    w.expect("weights", op.weights, kFloatSums);
  };
}

// The activations, each expert's output and the sum are rounded. FP8 tensor cores keep only some 14 bits of a sum, and
// a last bit can round a large activation the other way, by up to an eighth of it. So in FP8 the first matmul's
// operands have five levels, whose sums such tensor cores still hold.
Scenario routed_experts(const ExpertsCase& shape) {
  return [=](Workbench& w) {
    const auto gain = [](int64_t depth) { return 2 / std::sqrt(static_cast<float>(depth)); };
    ops::RoutedExperts op{
        .x = uneven_rows(w, shape.tokens, shape.hidden, 1, shape.fp8, shape.fp8),
        .gate_up = uneven_rows(w, shape.experts * 2 * shape.intermediate, shape.hidden, gain(shape.hidden), shape.fp8,
                               shape.fp8),
        .down = uneven_rows(w, shape.experts * shape.hidden, shape.intermediate, gain(shape.intermediate), shape.fp8),
        .experts = w.table(uneven_choices(shape), shape.tokens),
        .weights = w.table(w.draw(shape.tokens * shape.top_k, 0.2F, 0.5F), shape.tokens),
        .scale = 0.75F,
        .out = w.random(shape.tokens, shape.hidden, 0.3F),
        .glu = shape.glu};
    if (shape.glu == ops::Glu::kClampedSwiGlu) {
      // These biases take many activations past the clamps.
      op.gate_up_bias = w.random(1, op.gate_up.rows, 5);
      op.down_bias = w.random(1, op.down.rows, 10);
    }
    if (shape.shared) {
      op.shared = w.random(shape.tokens, shape.hidden);
      op.shared_gate = w.matrix(w.draw(shape.tokens, 2), shape.tokens, DType::kF32);
    }
    w.run(op);
    w.expect("out", op.out, shape.fp8 ? kFp8Rounding / 2 : 3 * kOneRounding);
  };
}

}  // namespace draftsmith::doctor
