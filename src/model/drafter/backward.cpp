#include "model/drafter/training_pass.h"
#include "ops/norm.h"
#include "ops/rope.h"
#include "ops/rows.h"
#include "ops/swiglu.h"

namespace draftsmith {

using Form = ops::Matmul::Form;

void DrafterPass::weight_gradient(const Tensor& d_out, const Tensor& x, const Tensor& d_weight, bool accumulate) {
  forward_.matmul(
      {.form = Form::kWeightGradient, .a = d_out, .b = x, .addend = accumulate ? d_weight : Tensor{}, .out = d_weight});
}

void DrafterPass::input_gradient(const Tensor& d_out, const Tensor& weight, const Tensor& d_x, bool accumulate) {
  forward_.matmul(
      {.form = Form::kInputGradient, .a = d_out, .b = weight, .addend = accumulate ? d_x : Tensor{}, .out = d_x});
}

// Adds the gradient of x to d_residual. If there is no d_residual, the gradient overwrites d_out.
void DrafterPass::norm_backward(const Tensor& x, const Tensor& weight, const Tensor& d_out, const Tensor& d_weight,
                                const Tensor& d_residual) {
  device_.run(ops::RmsNormBackward{.x = x,
                                   .weight = weight,
                                   .epsilon = config_.epsilon,
                                   .d_out = d_out,
                                   .addend = d_residual,
                                   .d_x = d_residual ? d_residual : d_out,
                                   .d_weight = d_weight});
}

void DrafterPass::backward_mlp(size_t layer, const DrafterLayer& gradients, bool accumulate, const Tensor& d_x) {
  const DrafterLayer& weights = weights_.layers[layer];
  const DrafterForward::Activations& saved = forward_.saved()[layer];
  // Each saved activation is overwritten by its own gradient once it has been used.
  const Tensor d_gate_up = saved.gate_up.without_scales();
  const Tensor& d_input = saved.mlp_input;
  const Arena::Scope of_fp8(device_.arena());
  const Tensor in_fp8 = forward_.alloc_if_fp8(d_gate_up.rows, d_gate_up.cols);
  {
    const Arena::Scope scope(device_.arena());
    const Tensor d_activated = forward_.alloc_deferring_scales(d_x.rows, config_.intermediate);
    const Tensor activated = d_activated.without_scales();
    const Tensor d_projected = saved.around_mlp.backward_after(d_x, gradients.mlp_conv);
    input_gradient(d_projected, weights.down, d_activated);
    device_.run(ops::SwiGluBackward{.gate_up = saved.gate_up, .d_out = d_activated, .in_fp8 = in_fp8});
    weight_gradient(d_projected, activated, gradients.down, accumulate);
  }
  weight_gradient(d_gate_up, saved.mlp_input, gradients.gate_up, accumulate);
  input_gradient(in_fp8 ? in_fp8 : d_gate_up, weights.gate_up, d_input);
  saved.around_mlp.backward_before(d_input, gradients.mlp_conv, accumulate);
  norm_backward(saved.middle, weights.mlp_norm, d_input, gradients.mlp_norm, d_x);
}

void DrafterPass::backward_attention(size_t layer, const DrafterLayer& gradients, bool accumulate, const Tensor& d_x,
                                     const Tensor& shared_context, const Tensor& d_context) {
  const Arena::Scope scope(device_.arena());
  const DrafterLayer& weights = weights_.layers[layer];
  const DrafterForward::Activations& saved = forward_.saved()[layer];
  const int64_t kv_width = config_.attention.kv_width();

  const Tensor d_attended = device_.arena().alloc_like(saved.attention.out);
  const Tensor d_projected = saved.around_attention.backward_after(d_x, gradients.attention_conv);
  weight_gradient(d_projected, saved.attention.out, gradients.o, accumulate);
  input_gradient(d_projected, weights.o, d_attended);

  const Tensor d_q = device_.arena().alloc_like(saved.q_projected);
  const Tensor d_kv = device_.arena().alloc_like(saved.kv_projected);
  const Tensor d_k = d_kv.col_range(0, kv_width);
  device_.run(ops::AttentionBackward{.forward = saved.attention,
                                     .d_out = d_attended,
                                     .d_q = d_q,
                                     .d_k = d_k,
                                     .d_v = d_kv.col_range(kv_width, kv_width)});
  device_.run(ops::HeadNormRopeBackward{.x = saved.q_projected,
                                        .weight = weights.q_norm,
                                        .epsilon = config_.epsilon,
                                        .table = keys_.rope_table.row_range(keys_.context.rows, d_x.rows),
                                        .gradient = d_q,
                                        .d_weight = gradients.q_norm});
  device_.run(ops::HeadNormRopeBackward{.x = saved.kv_projected.col_range(0, kv_width),
                                        .weight = weights.k_norm,
                                        .epsilon = config_.epsilon,
                                        .table = keys_.rope_table,
                                        .gradient = d_k,
                                        .d_weight = gradients.k_norm});

  const Tensor d_context_kv = d_kv.row_range(0, keys_.context.rows);
  const Tensor d_block_kv = d_kv.row_range(keys_.context.rows, d_x.rows);
  const Tensor shared_input = forward_.shared_operand(saved.attention_input, true);
  const Tensor kv_weight = forward_.shared_operand(weights.kv, true);
  weight_gradient(d_q, shared_input, gradients.q, accumulate);
  weight_gradient(d_context_kv, shared_context, gradients.kv, accumulate);
  weight_gradient(d_block_kv, shared_input, gradients.kv, true);
  input_gradient(d_context_kv, kv_weight, d_context, layer + 1 < forward_.saved().size());

  const Tensor& d_input = saved.attention_input;
  input_gradient(d_q, weights.q, d_input);
  input_gradient(d_block_kv, kv_weight, d_input, true);
  saved.around_attention.backward_before(d_input, gradients.attention_conv, accumulate);
  norm_backward(saved.input, weights.attention_norm, d_input, gradients.attention_norm, d_x);
}

void DrafterPass::backward(const Tensor& d_states, const DrafterWeights& gradients, bool accumulate,
                           const std::function<void(const Tensor&)>& finished) {
  const Arena::Scope scope(device_.arena());
  norm_backward(labelled_output_, weights_.final_norm, d_states, gradients.final_norm);
  const Tensor d_x = alloc(label_of_row_.cols, config_.hidden);
  device_.run(ops::GatherRows{.table = d_states, .indices = label_of_row_, .out = d_x});

  const Tensor d_context = device_.arena().alloc_like(context_);
  const Tensor shared_context = forward_.shared_operand(context_, true);
  for (size_t layer = forward_.saved().size(); layer-- > 0;) {
    backward_mlp(layer, gradients.layers[layer], accumulate, d_x);
    finished(gradients.layers[layer].gate_up);
    backward_attention(layer, gradients.layers[layer], accumulate, d_x, shared_context, d_context);
    finished(gradients.layers[layer].q);
  }
  norm_backward(fused_, weights_.context_norm, d_context, gradients.context_norm);
  weight_gradient(d_context, features_, gradients.fc, accumulate);
}

}  // namespace draftsmith
