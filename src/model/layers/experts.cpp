#include <cmath>
#include <format>

#include "model/layers/experts.h"
#include "ops/matmul.h"
#include "ops/norm.h"

namespace draftsmith {
namespace {

// Returns the names of these tensors, for each expert in turn.
std::vector<std::string> in_each_expert(const ExpertsSpec& spec, std::initializer_list<const char*> tensors) {
  std::vector<std::string> names;
  for (int64_t expert = 0; expert < spec.experts; ++expert) {
    for (const char* tensor : tensors) names.push_back(spec.expert_prefix(expert) + tensor);
  }
  return names;
}

Tensor stacked_biases(WeightBuilder& weights, const std::vector<std::string>& tensors, int64_t size) {
  std::vector<WeightBuilder::Rows> parts;
  parts.reserve(tensors.size());
  for (const std::string& tensor : tensors) parts.push_back({tensor, size});
  return weights.biases(parts);
}

}  // namespace

ExpertsSublayer::ExpertsSublayer(const ExpertsSpec& spec, WeightBuilder& weights)
    : spec_(spec), input_norm_(weights.norm(spec.input_norm, weights.hidden())) {
  const int64_t hidden = weights.hidden();
  const std::string router = spec.prefix + spec.router;
  std::vector<WeightBuilder::Rows> gates{
      {router + (spec.has_router_scales ? ".proj.weight" : ".weight"), spec.experts}};
  // The shared expert's gate is repeated, since cuBLASLt is much slower with an odd number of outputs.
  if (spec.shared_intermediate > 0) gates.resize(1 + 8, {spec.prefix + "shared_expert_gate.weight", 1});
  // Rounding can turn a near-tie into another choice of expert, so the router is never in FP8.
  router_ = weights.unquantised(gates);
  gate_up_ = weights.stacked(in_each_expert(spec, {"gate_proj.weight", "up_proj.weight"}), spec.intermediate, hidden);
  down_ = weights.stacked(in_each_expert(spec, {"down_proj.weight"}), hidden, spec.intermediate);

  if (spec.has_biases) {
    router_bias_ = weights.parameter(router + ".bias", {spec.experts}, 0, 0.02F);
    gate_up_bias_ =
        stacked_biases(weights, in_each_expert(spec, {"gate_proj.bias", "up_proj.bias"}), spec.intermediate);
    down_bias_ = stacked_biases(weights, in_each_expert(spec, {"down_proj.bias"}), hidden);
  }
  if (spec.has_router_scales) {
    router_norm_ = weights.parameter(router + ".scale", {hidden}, 1, 0.1F);
    expert_scales_ = weights.parameter(router + ".per_expert_scale", {spec.experts}, 1, 0.1F);
  }
  if (spec.shared_intermediate > 0) {
    const std::string shared = spec.prefix + "shared_expert.";
    shared_gate_up_ =
        weights.stacked({shared + "gate_proj.weight", shared + "up_proj.weight"}, spec.shared_intermediate, hidden);
    shared_down_ = weights.projection(shared + "down_proj.weight", hidden, spec.shared_intermediate);
  }
}

void ExpertsSublayer::add_output(const Tensor& x, const Tensor& out, const LayerContext& context) const {
  Device& device = context.device;
  Arena& arena = device.arena();
  const auto normalise = [&](const Tensor& weight) {
    const ops::RmsNorm norm{.x = x, .weight = weight, .epsilon = context.epsilon, .out = arena.alloc_like(x)};
    device.run(norm);
    return norm.out;
  };
  const Tensor normalised = normalise(input_norm_);

  const Tensor logits = arena.alloc_padded(DType::kF32, x.rows, router_.rows);
  device.run(ops::Matmul{.a = router_norm_ ? normalise(router_norm_) : normalised,
                         .b = router_,
                         .out = logits,
                         .scale = router_norm_ ? 1 / std::sqrt(static_cast<float>(x.cols)) : 1});
  const ops::RouteTokens routing{
      .logits = context.router_logits ? context.router_logits.row_range(0, x.rows) : logits.col_range(0, spec_.experts),
      .renormalise = spec_.renormalise,
      .experts = arena.alloc(DType::kI32, x.rows, spec_.top_k),
      .weights = arena.alloc(DType::kF32, x.rows, spec_.top_k),
      .bias = context.router_logits ? Tensor{} : router_bias_,
      .expert_scales = expert_scales_};
  device.run(routing);

  ops::RoutedExperts experts{.x = context.as_input(normalised, gate_up_),
                             .gate_up = gate_up_.data,
                             .down = down_.data,
                             .experts = routing.experts,
                             .weights = routing.weights,
                             .scale = context.residual_scale,
                             .out = out,
                             .glu = spec_.glu,
                             .gate_up_bias = gate_up_bias_,
                             .down_bias = down_bias_};
  if (shared_down_) {
    experts.shared =
        run_shared_expert(shared_gate_up_.format == gate_up_.format ? experts.x : normalised, x.dtype, context);
    experts.shared_gate = logits.col_range(spec_.experts, 1);
  }
  device.run(experts);
}

Tensor ExpertsSublayer::run_shared_expert(const Tensor& input, DType dtype, const LayerContext& context) const {
  Device& device = context.device;
  const Tensor out = device.arena().alloc(dtype, input.rows, input.cols);
  const Arena::Scope scope(device.arena());
  const ops::SwiGlu swiglu{context.project(dtype, input, shared_gate_up_), context.alloc_input(shared_down_)};
  device.run(swiglu);
  ops::Linear{.x = swiglu.out, .weight = shared_down_, .out = out}.run(device);
  return out;
}

ExpertsSpec ExpertsSpec::read(const ConfigReader& config, std::string_view size_key, std::string_view top_k_key) {
  constexpr int64_t kMaxExperts = 4096;
  const std::string_view count_key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  ExpertsSpec spec{
      .experts = config.size(count_key), .top_k = config.size(top_k_key), .intermediate = config.width(size_key)};
  if (spec.experts > kMaxExperts) config.refuse_malformed(count_key, std::format("at most {}", kMaxExperts));
  if (spec.top_k > spec.experts)
    config.refuse_malformed(top_k_key, std::format("at most the {} experts", spec.experts));
  return spec;
}

std::string ExpertsSpec::expert_prefix(int64_t expert) const { return std::format("{}experts.{}.", prefix, expert); }

std::unique_ptr<Sublayer> ExpertsSpec::allocate(WeightBuilder& weights) const {
  return std::make_unique<ExpertsSublayer>(*this, weights);
}

}  // namespace draftsmith
