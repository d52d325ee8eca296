#include <algorithm>

#include "model/layers/sublayer.h"
#include "ops/norm.h"
#include "ops/quantise.h"

namespace draftsmith {

Tensor LayerContext::rope_table(const Rope& rope) const {
  const auto found = std::ranges::find_if(rope_tables, [&](const RopeTable& entry) { return *entry.rope == rope; });
  DS_CHECK(found != rope_tables.end());
  return found->table;
}

Tensor LayerContext::norm_and_project(const Tensor& x, const Tensor& norm, const FusedProjection& projection,
                                      const Tensor& bias) const {
  Tensor projected = device.arena().alloc_padded(x.dtype, x.rows, projection.width());
  if (projection.is_one_weight_in(ops::fp8_format()) && !bias) {
    projected = ops::with_deferred_scales(device, projected);
    if (projected.has_deferred_scales()) projected.col_scales = projection.weights.front().data.scales;
  }
  const Arena::Scope scope(device.arena());
  Tensor normalised;
  for (int64_t first = 0; const ops::Weight& weight : projection.weights) {
    if (!normalised || normalised.dtype != weight.format->input) {
      normalised = alloc_input(weight);
      if (projected.has_deferred_scales()) normalised.scales = projected.scales;
      device.run(ops::RmsNorm{.x = x, .weight = norm, .epsilon = epsilon, .out = normalised});
    }
    ops::Linear{.x = normalised,
                .weight = weight,
                .bias = bias ? bias.col_range(first, weight.rows) : Tensor{},
                .out = projected.col_range(first, weight.rows)}
        .run(device);
    first += weight.rows;
  }
  return projected;
}

Tensor LayerContext::alloc_input(const ops::Weight& weight) const {
  return device.arena().alloc(weight.format->input, pass.rows(), weight.cols);
}

Tensor LayerContext::as_input(const Tensor& input, const ops::Weight& weight) const {
  return weight.format->input == DType::kFP8 ? ops::quantised(device, input) : input;
}

Tensor LayerContext::project(DType dtype, const Tensor& input, const ops::Weight& weight) const {
  const Tensor out = device.arena().alloc(dtype, input.rows, weight.rows);
  ops::Linear{.x = as_input(input, weight), .weight = weight, .out = out}.run(device);
  return out;
}

void LayerContext::add_projection(const Tensor& x, const Tensor& input, const ops::Weight& weight,
                                  const Tensor& bias) const {
  ops::Linear{
      .x = as_input(input, weight), .weight = weight, .bias = bias, .addend = x, .out = x, .scale = residual_scale}
      .run(device);
}

}  // namespace draftsmith
