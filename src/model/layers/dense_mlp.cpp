#include "model/layers/dense_mlp.h"
#include "ops/norm.h"
#include "ops/swiglu.h"
#include "ops/swiglu_matmul.h"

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
    if (x.rows >= ops::SwiGluMatmul::kLeastRows && gate_up_.is_one_fp8_weight() &&
        std::ranges::count(context.device.operation_names(), ops::SwiGluMatmul::kName) > 0)
      return forward_fused(x, context);
    const ops::SwiGlu swiglu{context.norm_and_project(x, input_norm_, gate_up_), context.alloc_input(down_)};
    context.device.run(swiglu);
    context.add_projection(x, swiglu.out, down_);
  }

 private:
  void forward_fused(const Tensor& x, const LayerContext& context) const {
    const ops::Weight& weight = gate_up_.weights.front();
    const ops::SwiGluMatmul fused{context.alloc_input(weight), weight.data,
                                  context.device.arena().alloc(x.dtype, x.rows, down_.cols)};
    context.device.run(ops::RmsNorm{.x = x, .weight = input_norm_, .epsilon = context.epsilon, .out = fused.x});
    context.device.run(fused);
    context.add_projection(x, fused.out, down_);
  }

  Tensor input_norm_;
  FusedProjection gate_up_;
  ops::Weight down_;
};

}  // namespace

std::unique_ptr<Sublayer> DenseMlpSpec::allocate(WeightBuilder& weights) const {
  return std::make_unique<DenseMlpSublayer>(*this, weights);
}

}  // namespace draftsmith
