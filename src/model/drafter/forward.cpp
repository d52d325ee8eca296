#include <functional>
#include <optional>

#include "model/drafter/forward.h"
#include "ops/glu_matmul.h"
#include "ops/norm.h"
#include "ops/quantise.h"
#include "ops/rope.h"
#include "ops/swiglu.h"

namespace draftsmith {

void DrafterForward::matmul(const ops::Matmul& op) {
  if (mode_.fp8) {
    ops::run_matmul_in_fp8(device_, op);
  } else {
    device_.run(op);
  }
}

Tensor DrafterForward::shared_operand(const Tensor& x, bool transposed) {
  return mode_.fp8 ? ops::quantised(device_, x, transposed) : x;
}

Tensor DrafterForward::alloc_deferring_scales(int64_t rows, int64_t cols) {
  return mode_.fp8 ? ops::with_deferred_scales(device_, alloc(rows, cols)) : alloc(rows, cols);
}

Tensor DrafterForward::alloc_if_fp8(int64_t rows, int64_t cols) {
  return mode_.fp8 ? device_.arena().alloc(DType::kFP8, rows, cols) : Tensor{};
}

Tensor DrafterForward::norm(const Tensor& x, const Tensor& weight) {
  const Tensor out = alloc(x.rows, x.cols);
  device_.run(ops::RmsNorm{.x = x, .weight = weight, .epsilon = config_.epsilon, .out = out});
  return out;
}

Tensor DrafterForward::linear(const Tensor& x, const Tensor& weight) {
  const Tensor out = alloc(x.rows, weight.rows);
  matmul({.a = x, .b = weight, .out = out});
  return out;
}

Tensor DrafterForward::norm_and_rotate(const Tensor& x, const Tensor& weight, const Tensor& table) {
  const Tensor out = output_for(x);
  device_.run(ops::HeadNormRope{.x = x,
                                .head_dim = config_.attention.head_dim,
                                .weight = weight,
                                .epsilon = config_.epsilon,
                                .table = table,
                                .out = out});
  return out;
}

Tensor DrafterForward::rope_table(const Tensor& positions) const {
  return Rope::plain(config_.rope_theta, config_.attention.head_dim).table(device_, positions);
}

DrafterForward::Context DrafterForward::fuse(const Tensor& features) {
  const Tensor fused = linear(features, weights_.fc);
  return {fused, norm(fused, weights_.context_norm)};
}

void DrafterForward::cache_context(const Tensor& context, const ForwardPass& pass) {
  DS_CHECK(!mode_.save_activations);
  const Tensor table = rope_table(pass.positions);
  for (size_t layer = 0; layer < weights_.layers.size(); ++layer) {
    const Arena::Scope scope(device_.arena());
    const Tensor kv = linear(context, weights_.layers[layer].kv);
    norm_and_rotate(kv.col_range(0, config_.attention.kv_width()), weights_.layers[layer].k_norm, table);
    pass.append_kv(device_, kv, pass.cache->proposer[layer]);
  }
}

Tensor DrafterForward::attention(size_t layer, const Keys& keys, Activations& activations) {
  const DrafterLayer& weights = weights_.layers[layer];
  const AttentionShape& shape = config_.attention;
  const int64_t context_rows = keys.context.rows;
  const int64_t block_rows = activations.input.rows;
  activations.around_attention = {device_, weights.attention_conv, keys.block_size};
  activations.attention_input = activations.around_attention.before(norm(activations.input, weights.attention_norm));
  activations.q_projected = alloc(block_rows, weights.q.rows);
  const Tensor kv = activations.kv_projected = alloc(context_rows + block_rows, weights.kv.rows);
  {
    const Arena::Scope scope(device_.arena());
    const Tensor input = shared_operand(activations.attention_input);
    const Tensor kv_weight = shared_operand(weights.kv);
    matmul({.a = input, .b = weights.q, .out = activations.q_projected});
    // The context goes through the same projection as the blocks, but not through the layer's input norm.
    if (keys.context) matmul({.a = keys.context, .b = kv_weight, .out = kv.row_range(0, context_rows)});
    matmul({.a = input, .b = kv_weight, .out = kv.row_range(context_rows, block_rows)});
  }

  activations.attention = {
      .q =
          norm_and_rotate(activations.q_projected, weights.q_norm, keys.rope_table.row_range(context_rows, block_rows)),
      .k = norm_and_rotate(kv.col_range(0, shape.kv_width()), weights.k_norm, keys.rope_table),
      .v = kv.col_range(shape.kv_width(), shape.kv_width()),
      .spans = keys.spans.at(config_.layers[layer]),
      .head_dim = shape.head_dim,
      .out = alloc(block_rows, shape.q_width()),
      .log_sum_exp = mode_.save_activations ? device_.arena().alloc(DType::kF32, block_rows, shape.heads) : Tensor{}};
  if (keys.pass != nullptr) {
    // The block's own keys stay in the KV cache until the verified context overwrites them.
    const Tensor& pages = keys.pass->cache->proposer[layer];
    keys.pass->append_kv(device_, kv, pages);
    keys.pass->attend(device_, activations.attention, pages);
  } else {
    device_.run(activations.attention);
  }

  const Tensor out = output_for(activations.input);
  activations.around_attention.after(activations.attention.out, weights.o, activations.input, out,
                                     std::bind_front(&DrafterForward::matmul, this));
  return out;
}

Tensor DrafterForward::mlp(size_t layer, int64_t block_size, Activations& activations) {
  const DrafterLayer& weights = weights_.layers[layer];
  activations.around_mlp = {device_, weights.mlp_conv, block_size};
  activations.mlp_input = activations.around_mlp.before(norm(activations.middle, weights.mlp_norm));
  const bool fuses_glu = !mode_.save_activations && !mode_.fp8 && weights.gate_up.dtype == DType::kBF16 &&
                         device_.fuses_glu(activations.middle.rows, config_.intermediate);
  if (!fuses_glu) {
    activations.gate_up = alloc_deferring_scales(activations.middle.rows, weights.gate_up.rows);
    matmul({.a = activations.mlp_input, .b = weights.gate_up, .out = activations.gate_up});
  }
  const Tensor out = output_for(activations.middle);

  // The backward pass recomputes the SwiGLU, so its output is never saved.
  const Arena::Scope scope(device_.arena());
  const Tensor activated = device_.arena().alloc(mode_.fp8 ? DType::kFP8 : out.dtype, out.rows, config_.intermediate);
  if (fuses_glu) {
    device_.run(ops::GluMatmul{activations.mlp_input, weights.gate_up, activated});
  } else {
    device_.run(ops::SwiGlu{.gate_up = activations.gate_up, .out = activated});
  }
  activations.around_mlp.after(activated, weights.down, activations.middle, out,
                               std::bind_front(&DrafterForward::matmul, this));
  return out;
}

Tensor DrafterForward::run_layers(Tensor x, const Keys& keys) {
  // The KV cache takes the keys from where they were projected, so they must be rotated in place.
  DS_CHECK(keys.pass == nullptr || !mode_.save_activations);
  for (size_t layer = 0; layer < weights_.layers.size(); ++layer) {
    std::optional<Arena::Scope> scope;
    if (!mode_.save_activations) scope.emplace(device_.arena());
    Activations activations{.input = x};
    activations.middle = attention(layer, keys, activations);
    x = mlp(layer, keys.block_size, activations);
    if (mode_.save_activations) saved_.push_back(activations);
  }
  return x;
}

}  // namespace draftsmith
