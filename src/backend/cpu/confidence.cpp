#include "ops/confidence.h"

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"

namespace draftsmith::cpu {
namespace {

void load_features(const ops::ConfidenceLoss& op, int64_t row, float* features) {
  load_row(op.states, row, features);
  if (op.embedded) load_row(op.embedded, row, features + op.states.cols);
}

void add_to_row(const Tensor& sums, int64_t row, const float* x, float factor, float* scratch) {
  load_row(sums, row, scratch);
  for (int64_t col = 0; col < sums.cols; ++col) scratch[col] += factor * x[col];
  store_row(scratch, sums, row);
}

void confidence_loss(CpuDevice& cpu, const ops::ConfidenceLoss& op) {
  const int64_t width = op.bias_index();
  const auto* parameters = op.parameters.row<float>();
  auto* d_logits = op.d_logits.row<float>();
  cpu.for_each(op.states.rows, width, [&](int64_t row, float* scratch) {
    load_features(op, row, scratch);
    const float logit = dot(scratch, parameters, width) + parameters[width];
    const bool is_right = op.predictions.row<int32_t>()[row] == op.labels.row<int32_t>()[row];
    const float label = op.overlaps ? op.overlaps.row<float>()[row] : static_cast<float>(is_right);
    op.losses.row<float>()[row] = ops::ConfidenceLoss::loss(logit, label);
    d_logits[row] = op.weights.row<float>()[row] * ops::ConfidenceLoss::gradient(logit, label);
    add_to_row(op.d_states, row, parameters, d_logits[row], scratch);
    if (op.embedded) add_to_row(op.d_embedded, row, parameters + op.states.cols, d_logits[row], scratch);
  });
  // One thread sums over the rows, so that their order is fixed.
  cpu.for_each(1, width, [&](int64_t, float* features) {
    auto* d_parameters = op.d_parameters.row<float>();
    for (int64_t row = 0; row < op.states.rows; ++row) {
      load_features(op, row, features);
      for (int64_t col = 0; col < width; ++col) d_parameters[col] += d_logits[row] * features[col];
      d_parameters[width] += d_logits[row];
    }
  });
}

}  // namespace

void register_confidence(Device& device) { device.register_op(confidence_loss); }

}  // namespace draftsmith::cpu
