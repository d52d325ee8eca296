#include "model/layers/dense_mlp.h"

namespace draftsmith {

DenseMlpSublayer::DenseMlpSublayer(const DenseMlpSpec& spec, WeightBuilder& weights)
    : glu_(spec.glu),
      input_norm_(weights.norm(spec.input_norm, weights.hidden())),
      gate_up_(weights.fused({{spec.module + ".gate_proj.weight", spec.intermediate},
                              {spec.module + ".up_proj.weight", spec.intermediate}})),
      down_(weights.projection(spec.module + ".down_proj.weight", weights.hidden(), spec.intermediate)) {}

Tensor DenseMlpSublayer::activations(const Tensor& x, const LayerContext& context) const {
  const ops::SwiGlu op{context.norm_and_project(x, input_norm_, gate_up_), context.alloc_input(down_), glu_};
  context.device.run(op);
  return op.out;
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
