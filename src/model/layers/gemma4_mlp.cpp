#include "model/layers/gemma4_mlp.h"

#include "ops/norm.h"
#include "ops/rows.h"

namespace draftsmith {
namespace {

class Gemma4MlpSublayer final : public Sublayer {
 public:
  Gemma4MlpSublayer(const Gemma4MlpSpec& spec, WeightBuilder& weights)
      : dense_(spec.dense, weights),
        output_norm_(weights.norm("post_feedforward_layernorm", weights.hidden())),
        layer_scalar_(weights.parameter("layer_scalar", {1}, 1, 0)) {
    if (!spec.experts) return;
    experts_.emplace(*spec.experts, weights);
    dense_norm_ = weights.norm("post_feedforward_layernorm_1", weights.hidden());
    experts_norm_ = weights.norm("post_feedforward_layernorm_2", weights.hidden());
  }

  void forward(const Tensor& x, const LayerContext& context) const override {
    Device& device = context.device;
    const float epsilon = context.epsilon;
    const Tensor sum = dense_.output(x, context);
    if (experts_) {
      const Tensor routed = device.arena().alloc_like(x);
      device.run(ops::Fill{.out = routed});
      experts_->add_output(x, routed, context);
      device.run(ops::RmsNorm{.x = sum, .weight = dense_norm_, .epsilon = epsilon, .out = sum});
      device.run(ops::AddRmsNorm{.x = routed, .weight = experts_norm_, .epsilon = epsilon, .out = sum});
    }
    device.run(
        ops::AddRmsNorm{.x = sum, .weight = output_norm_, .epsilon = epsilon, .factor = layer_scalar_, .out = x});
  }

 private:
  DenseMlpSublayer dense_;
  Tensor output_norm_;
  Tensor layer_scalar_;
  std::optional<ExpertsSublayer> experts_;
  Tensor dense_norm_;
  Tensor experts_norm_;
};

}  // namespace

std::unique_ptr<Sublayer> Gemma4MlpSpec::allocate(WeightBuilder& weights) const {
  return std::make_unique<Gemma4MlpSublayer>(*this, weights);
}

}  // namespace draftsmith
