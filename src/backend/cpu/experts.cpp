#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/glu.h"
#include "ops/experts.h"
#include "ops/matmul.h"

namespace draftsmith::cpu {
namespace {

// An expert's rows go through its matmuls this many at a time, which bounds the scratch memory.
constexpr int64_t kMaxRows = 512;

void route_token(const ops::RouteTokens& op, int64_t token, float* taken) {
  float* logits = taken + op.logits.cols;
  for (int64_t expert = 0; expert < op.logits.cols; ++expert)
    logits[expert] = op.logits.row<float>(token)[expert] + (op.bias ? op.bias.row<float>()[expert] : 0);
  auto* experts = op.experts.row<int32_t>(token);
  auto* weights = op.weights.row<float>(token);
  std::fill_n(taken, op.logits.cols, 0.0F);
  for (int64_t choice = 0; choice < op.experts.cols; ++choice) {
    int32_t best = -1;
    for (int32_t expert = 0; expert < op.logits.cols; ++expert) {
      if (taken[expert] == 0 && (best < 0 || logits[expert] > logits[best])) best = expert;
    }
    taken[best] = 1;
    experts[choice] = best;
  }
  const float largest = logits[experts[0]];
  float sum = 0;
  for (int64_t expert = 0; expert < op.logits.cols; ++expert) {
    if (!op.renormalise || taken[expert] != 0) sum += std::exp(logits[expert] - largest);
  }
  for (int64_t choice = 0; choice < op.experts.cols; ++choice) {
    weights[choice] = std::exp(logits[experts[choice]] - largest) / sum;
    if (op.expert_scales) weights[choice] *= op.expert_scales.row<float>()[experts[choice]];
  }
}

void route_tokens(CpuDevice& cpu, const ops::RouteTokens& op) {
  cpu.for_each(op.logits.rows, 2 * op.logits.cols,
               [&](int64_t token, float* scratch) { route_token(op, token, scratch); });
}

// Adds one expert's part of the biases, if there are any, to `count` values.
void add_bias(const Tensor& biases, int64_t expert, float* values, int64_t count, float* scratch) {
  if (!biases) return;
  load(biases, 0, expert * count, count, scratch);
  for (int64_t i = 0; i < count; ++i) values[i] += scratch[i];
}

DS_VECTORISED void activate_row(ops::Glu glu, float* gate_up, const Tensor& activated, int64_t row) {
  float* up = gate_up + activated.cols;
  apply_glu(glu, gate_up, up, activated.cols);
  store_row(up, activated, row);
}

// Writes one expert's output for each of `assignments` to that row of `outputs`.
void run_expert(CpuDevice& cpu, const ops::RoutedExperts& op, int64_t expert, std::span<const int32_t> assignments,
                const Tensor& outputs) {
  Arena& arena = cpu.arena();
  const Arena::Scope scope(arena);
  const int64_t count = std::ssize(assignments);
  const int64_t hidden = op.x.cols;
  const int64_t width = 2 * op.intermediate();
  // oneDNN compiles a kernel for each number of rows, so the last row is repeated up to a round number.
  const int64_t rows = count < 8 ? count : round_up(count, 4);
  const Tensor x = arena.alloc(op.x.dtype, rows, hidden);
  const Tensor gate_up = arena.alloc(DType::kF32, rows, width);
  const Tensor activated = arena.alloc(op.x.dtype, rows, op.intermediate());
  const Tensor out = arena.alloc(DType::kF32, rows, hidden);

  cpu.for_each(rows, 0, [&](int64_t row, float*) {
    const int64_t token = assignments[std::min(row, count - 1)] / op.experts.cols;
    std::copy_n(op.x.at(token), hidden * size_of(x.dtype), x.at(row));
    if (x.scales != nullptr) x.scales[row] = op.x.scales[token];
  });
  run_matmul(cpu, {.a = x, .b = op.gate_up.row_range(expert * width, width), .out = gate_up});
  cpu.for_each(rows, op.gate_up_bias ? width : 0, [&](int64_t row, float* scratch) {
    add_bias(op.gate_up_bias, expert, gate_up.row<float>(row), width, scratch);
    activate_row(op.glu, gate_up.row<float>(row), activated, row);
  });
  run_matmul(cpu, {.a = activated, .b = op.down.row_range(expert * hidden, hidden), .out = out});
  cpu.for_each(count, op.down_bias ? hidden : 0, [&](int64_t row, float* scratch) {
    add_bias(op.down_bias, expert, out.row<float>(row), hidden, scratch);
    store_row(out.row<float>(row), outputs, assignments[row]);
  });
}

DS_VECTORISED void add_token(const ops::RoutedExperts& op, const Tensor& outputs, int64_t token, float* sum) {
  const int64_t hidden = op.out.cols;
  float* term = sum + hidden;
  const auto add = [&](const Tensor& from, int64_t row, float weight) {
    load_row(from, row, term);
    for (int64_t i = 0; i < hidden; ++i) sum[i] += weight * term[i];
  };
  std::fill_n(sum, hidden, 0.0F);
  for (int64_t choice = 0; choice < op.experts.cols; ++choice)
    add(outputs, token * op.experts.cols + choice, op.weights.row<float>(token)[choice]);
  if (op.shared) add(op.shared, token, sigmoid(*op.shared_gate.row<float>(token)));
  scale(sum, hidden, op.scale);
  add(op.out, token, 1);
  store_row(sum, op.out, token);
}

void routed_experts(CpuDevice& cpu, const ops::RoutedExperts& op) {
  const Tensor outputs = cpu.arena().alloc(op.out.dtype, op.assignments(), op.out.cols);
  std::vector<std::vector<int32_t>> by_expert(op.expert_count());
  if (cpu.in_dry_run()) {
    by_expert[0].resize(op.x.rows);
  } else {
    for (int32_t assignment = 0; assignment < op.assignments(); ++assignment)
      by_expert.at(op.experts.row<int32_t>()[assignment]).push_back(assignment);
  }
  for (int64_t expert = 0; expert < op.expert_count(); ++expert) {
    for (std::span<const int32_t> left = by_expert[expert]; !left.empty();) {
      const int64_t count = std::min(kMaxRows, std::ssize(left));
      run_expert(cpu, op, expert, left.first(count), outputs);
      left = left.subspan(count);
    }
  }
  cpu.for_each(op.out.rows, 2 * op.out.cols,
               [&](int64_t token, float* scratch) { add_token(op, outputs, token, scratch); });
}

}  // namespace

void register_experts(Device& device) {
  device.register_op(route_tokens);
  device.register_op(routed_experts);
}

}  // namespace draftsmith::cpu
