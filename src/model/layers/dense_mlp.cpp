#include "model/layers/dense_mlp.h"

#include "ops/swiglu.h"

namespace draftsmith {
namespace {

class DenseMlpSublayer final : public Sublayer {
 public:
  DenseMlpSublayer(const DenseMlpSpec& spec, WeightBuilder& weights)
      : input_norm_(weights.norm(spec.input_norm, weights.hidden())),
        gate_up_(weights.fused({{spec.module + ".gate_proj.weight", spec.intermediate},
                                {spec.module + ".up_proj.weight", spec.intermediate}})),
        down_(weights.projection(spec.module + ".down_proj.weight", weights.hidden(), spec.intermediate)) {}

  void forward(const Tensor& x, const LayerContext& context) const override {
    const ops::SwiGlu swiglu{context.norm_and_project(x, input_norm_, gate_up_), context.alloc_input(down_)};
    context.device.run(swiglu);
    context.add_projection(x, swiglu.out, down_);
  }

 private:
  Tensor input_norm_;
  FusedProjection gate_up_;
  ops::Weight down_;
};

}  // namespace

std::unique_ptr<Sublayer> DenseMlpSpec::allocate(WeightBuilder& weights) const {
  return std::make_unique<DenseMlpSublayer>(*this, weights);
}

}  // namespace draftsmith
