#include "model/drafter/weights.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "model/drafter/weight_builder.h"
#include "ops/block_conv.h"
#include "ops/rows.h"

namespace draftsmith {
namespace {

DrafterConvolution add_convolution(DrafterWeightBuilder& builder, const DrafterConfig& config,
                                   const std::string& module) {
  if (!config.architecture->kind().has_convolutions) return {};
  constexpr int64_t kRows = 2 * ops::BlockConv::kTaps;
  return {builder.projection(module + ".kernel_projection", kRows * config.hidden / ops::BlockConv::kGroup,
                             config.hidden, 0),
          builder.small_tensor(module + ".base_kernel", {2, ops::BlockConv::kTaps, config.hidden}, 0)
              .reshaped(kRows, config.hidden)};
}

// Names the parts of both vectors, and returns how much of each it used.
DrafterWeights::Sizes assign_views(const DrafterConfig& config, DrafterWeights& weights) {
  // The published standard deviation of 0.02 suits wide models. A narrow model learns faster with 1 / √hidden, which
  // preserves the scale of its activations.
  DrafterWeightBuilder builder(weights, std::max(0.02F, 1 / std::sqrt(static_cast<float>(config.hidden))));
  // The backward pass finishes the matrices from the last to the first, a sublayer at a time.
  const AttentionShape& attention = config.attention;
  weights.fc = builder.projections({"fc"}, config.hidden, config.feature_width());
  weights.context_norm = builder.norm("hidden_norm", config.hidden);
  weights.final_norm = builder.norm("norm", config.hidden);
  for (size_t index = 0; index < config.layers.size(); ++index) {
    builder.set_prefix(std::format("layers.{}.", index));
    DrafterLayer& layer = weights.layers.emplace_back();
    layer.q = builder.projections({"self_attn.q_proj"}, attention.q_width(), config.hidden);
    layer.kv = builder.projections({"self_attn.k_proj", "self_attn.v_proj"}, attention.kv_width(), config.hidden);
    layer.o = builder.projections({"self_attn.o_proj"}, config.hidden, attention.q_width());
    layer.attention_conv = add_convolution(builder, config, "attention_conv");
    layer.gate_up = builder.projections({"mlp.gate_proj", "mlp.up_proj"}, config.intermediate, config.hidden);
    layer.down = builder.projections({"mlp.down_proj"}, config.hidden, config.intermediate);
    layer.mlp_conv = add_convolution(builder, config, "mlp_conv");
    layer.attention_norm = builder.norm("input_layernorm", config.hidden);
    layer.q_norm = builder.norm("self_attn.q_norm", attention.head_dim);
    layer.k_norm = builder.norm("self_attn.k_norm", attention.head_dim);
    layer.mlp_norm = builder.norm("post_attention_layernorm", config.hidden);
  }
  weights.head = config.architecture->add_weights(builder, config);
  return builder.used();
}

}  // namespace

void DrafterWeights::start_convolutions(Device& device) const {
  for (const DrafterLayer& layer : layers) {
    for (const Tensor& base : {layer.attention_conv.base, layer.mlp_conv.base}) {
      for (int64_t row = 0; row < base.rows; row += ops::BlockConv::kTaps)
        device.run(ops::Fill{.out = base.row_range(row, 1), .mean = 1});
    }
  }
}

DrafterWeights::Sizes DrafterWeights::sizes(const DrafterConfig& config) {
  const Tensor endless = Arena::counting().alloc(DType::kF32, 1, INT64_MAX / 8);
  DrafterWeights weights{.matrices = endless, .norms = endless};
  return assign_views(config, weights);
}

WeightTable DrafterWeights::stored(const DrafterConfig& config) {
  return view(config, Arena::counting().alloc(DType::kF32, 1, sizes(config).total())).table;
}

DrafterWeights DrafterWeights::view(const DrafterConfig& config, const Tensor& matrices, const Tensor& norms) {
  DrafterWeights weights{.matrices = matrices, .norms = norms};
  const Sizes used = assign_views(config, weights);
  DS_CHECK(used.matrices == matrices.cols && used.norms == norms.cols);
  return weights;
}

DrafterWeights DrafterWeights::view(const DrafterConfig& config, const Tensor& all) {
  const Sizes size = sizes(config);
  return view(config, all.col_range(0, size.matrices), all.col_range(size.matrices, size.norms));
}

}  // namespace draftsmith
