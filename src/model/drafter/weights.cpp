#include "model/drafter/weights.h"

#include <algorithm>
#include <cmath>
#include <format>

namespace draftsmith {
namespace {

// Returns how much of each vector it used.
DrafterWeights::Sizes carve(const DrafterConfig& config, DrafterWeights& weights) {
  DrafterWeights::Sizes used;
  std::string prefix;
  // The published 0.02 suits wide models. A narrow one learns faster from a start that keeps its activations' size.
  const float deviation = std::max(0.02F, 1 / std::sqrt(static_cast<float>(config.hidden)));
  const auto matrix = [&](std::initializer_list<std::string_view> names, int64_t rows, int64_t cols) {
    const int64_t all_rows = std::ssize(names) * rows;
    const Tensor whole = weights.matrices.col_range(used.matrices, all_rows * cols).reshaped(all_rows, cols);
    used.matrices += whole.size();
    int64_t first = 0;
    for (const std::string_view name : names) {
      weights.table.push_back({.name = std::format("{}{}.weight", prefix, name),
                               .shape = {rows, cols},
                               .destination = whole.row_range(first, rows),
                               .random_deviation = deviation});
      first += rows;
    }
    return whole;
  };
  const auto norm = [&](std::string_view name, int64_t size) {
    const Tensor weight = weights.norms.col_range(used.norms, size);
    used.norms += size;
    weights.table.push_back({.name = std::format("{}{}.weight", prefix, name),
                             .shape = {size},
                             .destination = weight,
                             .random_mean = 1,
                             .random_deviation = 0});
    return weight;
  };

  const AttentionShape& attention = config.attention;
  weights.fc = matrix({"fc"}, config.hidden, config.feature_width());
  weights.context_norm = norm("hidden_norm", config.hidden);
  weights.final_norm = norm("norm", config.hidden);
  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    prefix = std::format("layers.{}.", layer);
    weights.layers.push_back(
        {.q = matrix({"self_attn.q_proj"}, attention.q_width(), config.hidden),
         .kv = matrix({"self_attn.k_proj", "self_attn.v_proj"}, attention.kv_width(), config.hidden),
         .o = matrix({"self_attn.o_proj"}, config.hidden, attention.q_width()),
         .gate_up = matrix({"mlp.gate_proj", "mlp.up_proj"}, config.intermediate, config.hidden),
         .down = matrix({"mlp.down_proj"}, config.hidden, config.intermediate),
         .attention_norm = norm("input_layernorm", config.hidden),
         .q_norm = norm("self_attn.q_norm", attention.head_dim),
         .k_norm = norm("self_attn.k_norm", attention.head_dim),
         .mlp_norm = norm("post_attention_layernorm", config.hidden)});
  }
  return used;
}

}  // namespace

DrafterWeights::Sizes DrafterWeights::sizes(const DrafterConfig& config) {
  const Tensor endless = Stack::counting().take(DType::kF32, 1, INT64_MAX / 8);
  DrafterWeights weights{.matrices = endless, .norms = endless};
  return carve(config, weights);
}

WeightTable DrafterWeights::stored(const DrafterConfig& config) {
  return view(config, Stack::counting().take(DType::kF32, 1, sizes(config).total())).table;
}

DrafterWeights DrafterWeights::view(const DrafterConfig& config, const Tensor& matrices, const Tensor& norms) {
  DrafterWeights weights{.matrices = matrices, .norms = norms};
  const Sizes used = carve(config, weights);
  DS_CHECK(used.matrices == matrices.cols && used.norms == norms.cols);
  return weights;
}

DrafterWeights DrafterWeights::view(const DrafterConfig& config, const Tensor& all) {
  const Sizes size = sizes(config);
  return view(config, all.col_range(0, size.matrices), all.col_range(size.matrices, size.norms));
}

}  // namespace draftsmith
