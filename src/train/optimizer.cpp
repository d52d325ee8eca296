#include "train/optimizer.h"

#include <cmath>
#include <numbers>

#include "ops/optimizer.h"
#include "ops/rows.h"

namespace draftsmith {

Optimizer::Optimizer(const DrafterParameters& parameters, const OptimizerSettings& settings)
    : parameters_(parameters), settings_(settings) {
  const DrafterConfig& config = parameters.config();
  const int64_t size = DrafterWeights::sizes(config).total();
  const int64_t spacing = round_up(size, Stack::kAlignment);
  const Tensor state = parameters.device().allocate_vector(DType::kF32, 3 * spacing, memory_);
  parameters.device().run(ops::Fill{.out = state});
  gradient_vector_ = state.col_range(0, size);
  gradients_ = DrafterWeights::view(config, gradient_vector_);
  means_ = DrafterWeights::view(config, state.col_range(spacing, size));
  variances_ = DrafterWeights::view(config, state.col_range(2 * spacing, size));
}

void Optimizer::apply(int64_t step, float learning_rate, const Tensor& squared_norm) {
  constexpr double kBeta1 = 0.9;
  constexpr double kBeta2 = 0.999;
  Device& device = parameters_.device();
  device.run(ops::AddDot{.a = gradient_vector_, .b = gradient_vector_, .total = squared_norm});
  const auto update = [&](Tensor DrafterWeights::* part, float weight_decay, const Tensor& rounded) {
    device.run(ops::AdamW{.rule = {.learning_rate = learning_rate,
                                   .beta1 = static_cast<float>(kBeta1),
                                   .beta2 = static_cast<float>(kBeta2),
                                   .epsilon = 1e-8F,
                                   .weight_decay = weight_decay,
                                   .first_correction = static_cast<float>(1 / (1 - std::pow(kBeta1, step))),
                                   .second_correction = static_cast<float>(1 / (1 - std::pow(kBeta2, step))),
                                   .max_norm = settings_.max_gradient_norm},
                          .gradient = gradients_.*part,
                          .master = parameters_.masters().*part,
                          .mean = means_.*part,
                          .variance = variances_.*part,
                          .squared_norm = squared_norm,
                          .rounded = rounded});
  };
  update(&DrafterWeights::matrices, settings_.weight_decay,
         parameters_.has_rounded_copy() ? parameters_.working().matrices : Tensor{});
  update(&DrafterWeights::norms, 0, {});
}

float learning_rate_at(int64_t step, int64_t steps, double peak, double warm_up) {
  const double rising = std::round(warm_up * static_cast<double>(steps));
  const auto now = static_cast<double>(step);
  if (now <= rising) return static_cast<float>(peak * now / rising);
  const double progress = (now - 1 - rising) / (static_cast<double>(steps) - rising);
  return static_cast<float>(peak * (1 + std::cos(std::numbers::pi * progress)) / 2);
}

}  // namespace draftsmith
