#include "model/layers/dense_mlp.h"

#include "ops/glu_matmul.h"
#include "ops/norm.h"

namespace draftsmith {

DenseMlpSublayer::DenseMlpSublayer(const DenseMlpSpec& spec, WeightBuilder& weights)
    : glu_(spec.glu),
      input_norm_(weights.norm(spec.input_norm, weights.hidden())),
      gate_up_(weights.fused({{spec.module + ".gate_proj.weight", spec.intermediate},
                              {spec.module + ".up_proj.weight", spec.intermediate}})),
      down_(weights.projection(spec.module + ".down_proj.weight", weights.hidden(), spec.intermediate)) {}

Tensor DenseMlpSublayer::activations(const Tensor& x, const LayerContext& context) const {
  if (can_fuse_glu(context.device, x.rows)) return fused_activations(x, context);
  const ops::SwiGlu op{context.norm_and_project(x, input_norm_, gate_up_), context.alloc_input(down_), glu_};
  context.device.run(op);
  return op.out;
}

bool DenseMlpSublayer::can_fuse_glu(const Device& device, int64_t rows) const {
  return (gate_up_.is_one_weight_in(ops::dense_format(DType::kBF16)) || gate_up_.is_one_weight_in(ops::fp8_format())) &&
         device.fuses_glu(rows, down_.cols);
}

// The result is BF16 in any precision, since a row's FP8 scale depends on the tiles of many thread blocks.
Tensor DenseMlpSublayer::fused_activations(const Tensor& x, const LayerContext& context) const {
  const Tensor out = context.device.arena().alloc(DType::kBF16, x.rows, down_.cols);
  const Arena::Scope scope(context.device.arena());
  const Tensor normalised = context.alloc_input(gate_up_.weights.front());
  context.device.run(ops::RmsNorm{.x = x, .weight = input_norm_, .epsilon = context.epsilon, .out = normalised});
  context.device.run(ops::GluMatmul{normalised, gate_up_.weights.front().data, out, glu_});
  return out;
}

void DenseMlpSublayer::forward(const Tensor& x, const LayerContext& context) const {
  context.add_projection(x, activations(x, context), down_);
}

Tensor DenseMlpSublayer::output(const Tensor& x, const LayerContext& context) const {
  return context.project(x.dtype, activations(x, context), down_);
}

std::unique_ptr<Sublayer> DenseMlpSpec::allocate(WeightBuilder& weights) const {
  return std::make_unique<DenseMlpSublayer>(*this, weights);
}

}  // namespace draftsmith
