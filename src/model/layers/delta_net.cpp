#include <format>

#include "model/layers/delta_net.h"
#include "ops/norm.h"
#include "ops/quantise.h"
#include "ops/rows.h"

namespace draftsmith {
namespace {

class DeltaNetSublayer final : public Sublayer {
 public:
  DeltaNetSublayer(const DeltaNetSpec& spec, WeightBuilder& weights)
      : spec_(spec),
        input_norm_(weights.norm(spec.input_norm, weights.hidden())),
        in_(weights.fused({{spec.module + ".in_proj_qkv.weight", spec.conv_width()},
                           {spec.module + ".in_proj_z.weight", spec.value_width()},
                           {spec.module + ".in_proj_b.weight", spec.value_heads},
                           {spec.module + ".in_proj_a.weight", spec.value_heads}})),
        out_(weights.projection(spec.module + ".out_proj.weight", weights.hidden(), spec.value_width())),
        conv_(
            weights.parameter(spec.module + ".conv1d.weight", {spec.conv_width(), 1, ops::CausalConv::kTaps}, 0, 0.3F)),
        a_log_(weights.parameter(spec.module + ".A_log", {spec.value_heads}, 1, 1)),
        dt_bias_(weights.parameter(spec.module + ".dt_bias", {spec.value_heads}, -4, 1.5F)),
        // This norm's weights are stored as they are used, whatever offset the model's other norms have.
        output_norm_(weights.parameter(spec.module + ".norm.weight", {spec.value_dim}, 1, 0.1F)) {}

  void forward(const Tensor& x, const LayerContext& context) const override {
    Device& device = context.device;
    const ForwardPass& pass = context.pass;
    Tensor projected = context.norm_and_project(x, input_norm_, in_);
    // Other passes keep the convolution's inputs in a cache, which has no scales.
    if (pass.kind != ForwardPass::Kind::kPacked) projected = ops::with_scales_applied(device, projected);
    const Tensor z = projected.col_range(spec_.conv_width(), spec_.value_width());
    const Tensor mixed = device.arena().alloc_like(z);
    const int64_t first = pass.rows_before_decode_step();
    mix(projected.row_range(0, first), mixed.row_range(0, first), pass, context);
    if (pass.decode_step)
      mix(projected.row_range(first, x.rows - first), mixed.row_range(first, x.rows - first), *pass.decode_step,
          context);
    const Tensor gated = context.alloc_input(out_);
    device.run(
        ops::GatedHeadNorm{.x = mixed, .gate = z, .weight = output_norm_, .epsilon = context.epsilon, .out = gated});
    context.add_projection(x, gated, out_);
  }

 private:
  // Runs the convolution and the delta rule.
  void mix(const Tensor& projected, const Tensor& mixed, const ForwardPass& pass, const LayerContext& context) const {
    Device& device = context.device;
    const Arena::Scope of_qkv(device.arena());
    const Tensor b_and_a =
        ops::with_scales_applied(device, projected.col_range(spec_.conv_width() + mixed.cols, 2 * spec_.value_heads));
    const Tensor b = b_and_a.col_range(0, spec_.value_heads);
    const Tensor a = b_and_a.col_range(b.cols, b.cols);
    const Tensor qkv = device.arena().alloc(mixed.dtype, mixed.rows, spec_.conv_width());
    convolve(projected.col_range(0, qkv.cols), qkv, pass, context);
    for (const ForwardPass::Scan& scan : pass.scans) {
      const Arena::Scope scope(device.arena());
      const auto own = [&](const Tensor& all) { return all.row_range(scan.first_row, scan.rows); };
      const ops::GatedDeltaRule rule{.q = own(qkv).col_range(0, spec_.key_width()),
                                     .k = own(qkv).col_range(spec_.key_width(), spec_.key_width()),
                                     .v = own(qkv).col_range(2 * spec_.key_width(), spec_.value_width()),
                                     .key_dim = spec_.key_dim,
                                     .a = own(a),
                                     .b = own(b),
                                     .a_log = a_log_,
                                     .dt_bias = dt_bias_,
                                     .document_offsets = scan.document_offsets,
                                     .out = own(mixed),
                                     .sequence_slots = scan.sequence_slots,
                                     .states = context.cache.states};
      if (pass.kind == ForwardPass::Kind::kDecode) {
        device.run(ops::GatedDeltaRuleStep{rule, context.cache.update_log, pass.most_logged});
      } else {
        device.run(rule);
      }
    }
  }

  void convolve(const Tensor& x, const Tensor& out, const ForwardPass& pass, const LayerContext& context) const {
    const Tensor& history = context.cache.conv_history;
    ops::CausalConv conv{.x = x, .weight = conv_, .positions = pass.positions, .out = out};
    if (pass.kind == ForwardPass::Kind::kDecode)
      return context.device.run(
          ops::CausalConvStep{conv, pass.scans.front().sequence_slots, history, pass.cache->size.ring});
    if (pass.kind == ForwardPass::Kind::kPrefill) {
      // The inputs are kept first, since a segment may continue another of the same pass.
      context.device.run(ops::ScatterRows{x, pass.conv_rows_written, history});
      conv.positions = pass.segment_positions;
      conv.history = history;
      conv.history_rows = pass.conv_rows_read;
    }
    context.device.run(conv);
  }

  DeltaNetSpec spec_;
  Tensor input_norm_;
  FusedProjection in_;  // [q | k | v | z | b | a]
  ops::Weight out_;
  Tensor conv_;
  Tensor a_log_;
  Tensor dt_bias_;
  Tensor output_norm_;
};

}  // namespace

DeltaNetSpec DeltaNetSpec::read(const ConfigReader& config) {
  DeltaNetSpec shape{.key_heads = config.size("linear_num_key_heads"),
                     .key_dim = config.width("linear_key_head_dim"),
                     .value_heads = config.size("linear_num_value_heads"),
                     .value_dim = config.width("linear_value_head_dim")};
  if (shape.value_heads % shape.key_heads != 0) {
    config.refuse_malformed("linear_num_value_heads", std::format("a multiple of the {} key heads", shape.key_heads));
  }
  if (config.size("linear_conv_kernel_dim", ops::CausalConv::kTaps) != ops::CausalConv::kTaps) {
    config.refuse("linear_conv_kernel_dim", "but only 4 is supported", "use a model of the Qwen3.5 family");
  }
  return shape;
}

std::unique_ptr<Sublayer> DeltaNetSpec::allocate(WeightBuilder& weights) const {
  return std::make_unique<DeltaNetSublayer>(*this, weights);
}

KvCache::Layer DeltaNetSpec::allocate_cache(DType dtype, const KvCache::Size& size, Arena& memory) const {
  const int64_t entry = ops::GatedDeltaRuleStep::entry_size(key_dim, value_dim);
  return {.conv_history = memory.alloc(dtype, size.slots * size.ring, conv_width()),
          .states = memory.alloc(DType::kF32, size.slots, value_width() * key_dim),
          .update_log = memory.alloc(DType::kF32, size.slots * size.ring, value_heads * entry)};
}

}  // namespace draftsmith
