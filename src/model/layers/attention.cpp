#include "model/layers/attention.h"
#include "ops/norm.h"
#include "ops/quantise.h"
#include "ops/rope.h"

namespace draftsmith {
namespace {

class AttentionSublayer final : public Sublayer {
 public:
  AttentionSublayer(const AttentionSpec& spec, WeightBuilder& weights)
      : spec_(spec), input_norm_(weights.norm(spec.input_norm, weights.hidden())) {
    const AttentionShape& shape = spec.shape;
    qkv_ = spec.output_gate ? gated_qkv(weights) : weights.fused(qkv_parts("weight"));
    o_ = weights.projection(spec.module + ".o_proj.weight", weights.hidden(), shape.q_width());
    if (spec.qkv_bias) qkv_bias_ = weights.biases(qkv_parts("bias"));
    if (spec.qk_norm) {
      q_norm_ = weights.norm(spec.module + ".q_norm", shape.head_dim);
      k_norm_ = weights.norm(spec.module + ".k_norm", shape.head_dim);
    }
    if (spec.output_bias) o_bias_ = weights.biases({{spec.module + ".o_proj.bias", weights.hidden()}});
    if (spec.has_sinks) sinks_ = weights.parameter(spec.module + ".sinks", {shape.heads}, 0, 1);
    if (!spec.output_norm.empty()) output_norm_ = weights.norm(spec.output_norm, weights.hidden());
  }

  void forward(const Tensor& x, const LayerContext& context) const override {
    Device& device = context.device;
    const ForwardPass& pass = context.pass;
    const AttentionShape& shape = spec_.shape;
    const Tensor unscaled = context.norm_and_project(x, input_norm_, qkv_, qkv_bias_);
    const Tensor projected = unscaled.without_scales();
    const Tensor q = projected.col_range(0, shape.q_width());
    const Tensor k = projected.col_range(q.cols, shape.kv_width());
    const Tensor v = projected.col_range(q.cols + k.cols, k.cols);
    const Tensor gate = spec_.output_gate ? projected.col_range(q.cols + 2 * k.cols, q.cols) : Tensor{};
    // RoPE applies the deferred scales of q and k, and a norm those of v.
    if (const Tensor rest = unscaled.col_range(q.cols + k.cols, v.cols + gate.cols); spec_.v_norm) {
      device.run(ops::HeadNorm{rest, shape.head_dim, context.epsilon});
    } else {
      ops::with_scales_applied(device, rest);
    }
    const auto rotate = [&](const Tensor& heads, const Tensor& norm, const Rope& rope) {
      device.run(ops::HeadNormRope{.x = heads,
                                   .head_dim = shape.head_dim,
                                   .weight = norm,
                                   .epsilon = context.epsilon,
                                   .table = context.rope_table(rope),
                                   .out = heads.without_scales()});
    };
    rotate(unscaled.col_range(0, q.cols), q_norm_, spec_.rope_of_queries());
    rotate(unscaled.col_range(q.cols, k.cols), k_norm_, spec_.rope);
    const Tensor& pages = context.cache.keys_and_values;
    if (pages) pass.append_kv(device, projected.col_range(q.cols, 2 * k.cols), pages);
    if (context.fills_cache_only) return;
    const Tensor out = device.arena().alloc_like(q);
    pass.attend(device,
                {.q = q,
                 .k = k,
                 .v = v,
                 .spans = pass.causal_spans,
                 .head_dim = shape.head_dim,
                 .gate = gate,
                 .out = out,
                 .scale = spec_.softmax_scale,
                 .sinks = sinks_},
                pages, spec_.window);
    if (!output_norm_) return context.add_projection(x, out, o_, o_bias_);
    device.run(ops::AddRmsNorm{
        .x = context.project(x.dtype, out, o_), .weight = output_norm_, .epsilon = context.epsilon, .out = x});
  }

 private:
  // A k_proj that also makes v is held twice, so that one matmul leaves k and v side by side, as the KV cache has them.
  std::vector<WeightBuilder::Rows> qkv_parts(const std::string& kind) const {
    return {{spec_.module + ".q_proj." + kind, spec_.shape.q_width()},
            {spec_.module + ".k_proj." + kind, spec_.shape.kv_width()},
            {spec_.module + (spec_.v_from_k_proj ? ".k_proj." : ".v_proj.") + kind, spec_.shape.kv_width()}};
  }

  // The stored q_proj holds [query | gate] for each head. They are separated as they load, so that q and the gate are
  // each a plain range of columns.
  FusedProjection gated_qkv(WeightBuilder& weights) const {
    const AttentionShape& shape = spec_.shape;
    std::vector<WeightBuilder::Rows> parts = qkv_parts("weight");
    parts.push_back(parts.front());
    FusedProjection fused = weights.allocate_fused(parts);
    const WeightBuilder::Rows stored_q{parts[0].tensor, 2 * shape.q_width()};
    const int64_t gate_row = shape.q_width() + 2 * shape.kv_width();
    for (int64_t row = 0; row < shape.q_width(); row += shape.head_dim) {
      weights.place(stored_q, 2 * row, fused, row, shape.head_dim);
      weights.place(stored_q, 2 * row + shape.head_dim, fused, gate_row + row, shape.head_dim);
    }
    weights.place(parts[1], 0, fused, shape.q_width(), shape.kv_width());
    weights.place(parts[2], 0, fused, shape.q_width() + shape.kv_width(), shape.kv_width());
    return fused;
  }

  AttentionSpec spec_;
  Tensor input_norm_;
  FusedProjection qkv_;  // [q | k | v], and then the gate if there is one
  ops::Weight o_;
  Tensor qkv_bias_;
  Tensor q_norm_;
  Tensor k_norm_;
  Tensor o_bias_;
  Tensor sinks_;
  Tensor output_norm_;
};

}  // namespace

std::unique_ptr<Sublayer> AttentionSpec::allocate(WeightBuilder& weights) const {
  DS_CHECK(!(v_norm && output_gate) && (output_norm.empty() || !output_bias));
  return std::make_unique<AttentionSublayer>(*this, weights);
}

}  // namespace draftsmith
