#include <format>

#include "model/layers/experts.h"
#include "ops/experts.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/swiglu.h"

namespace draftsmith {
namespace {

class ExpertsSublayer final : public Sublayer {
 public:
  ExpertsSublayer(const ExpertsSpec& spec, WeightBuilder& weights)
      : spec_(spec), input_norm_(weights.norm(spec.input_norm, weights.hidden())) {
    std::vector<WeightBuilder::Rows> gates{{std::format("{}.{}.weight", spec.module, spec.router), spec.experts}};
    // The shared expert's gate is repeated, since cuBLASLt is much slower with an odd number of outputs.
    if (spec.shared_intermediate > 0) gates.resize(1 + 8, {spec.module + ".shared_expert_gate.weight", 1});
    // Rounding can turn a near-tie into another choice of expert, so the router is never in FP8.
    router_ = weights.unquantised(gates);

    std::vector<std::string> gate_up;
    std::vector<std::string> down;
    for (int64_t expert = 0; expert < spec.experts; ++expert) {
      const std::string prefix = spec.expert_prefix(expert);
      gate_up.insert(gate_up.end(), {prefix + "gate_proj.weight", prefix + "up_proj.weight"});
      down.push_back(prefix + "down_proj.weight");
    }
    gate_up_ = weights.stacked(gate_up, spec.intermediate, weights.hidden());
    down_ = weights.stacked(down, weights.hidden(), spec.intermediate);

    if (spec.shared_intermediate == 0) return;
    const std::string shared = spec.module + ".shared_expert.";
    shared_gate_up_ = weights.stacked({shared + "gate_proj.weight", shared + "up_proj.weight"},
                                      spec.shared_intermediate, weights.hidden());
    shared_down_ = weights.projection(shared + "down_proj.weight", weights.hidden(), spec.shared_intermediate);
  }

  void forward(const Tensor& x, const LayerContext& context) const override {
    Device& device = context.device;
    Arena& arena = device.arena();
    const Tensor normalised = arena.alloc_like(x);
    device.run(ops::RmsNorm{.x = x, .weight = input_norm_, .epsilon = context.epsilon, .out = normalised});

    const Tensor logits = arena.alloc_padded(DType::kF32, x.rows, router_.rows);
    device.run(ops::Matmul{.a = normalised, .b = router_, .out = logits});
    const ops::RouteTokens routing{.logits = context.router_logits ? context.router_logits.row_range(0, x.rows)
                                                                   : logits.col_range(0, spec_.experts),
                                   .renormalise = spec_.renormalise,
                                   .experts = arena.alloc(DType::kI32, x.rows, spec_.top_k),
                                   .weights = arena.alloc(DType::kF32, x.rows, spec_.top_k)};
    device.run(routing);

    ops::RoutedExperts experts{.x = context.as_input(normalised, gate_up_),
                               .gate_up = gate_up_.data,
                               .down = down_.data,
                               .experts = routing.experts,
                               .weights = routing.weights,
                               .scale = context.residual_scale,
                               .out = x};
    if (shared_down_) {
      experts.shared =
          run_shared_expert(shared_gate_up_.format == gate_up_.format ? experts.x : normalised, x.dtype, context);
      experts.shared_gate = logits.col_range(spec_.experts, 1);
    }
    device.run(experts);
  }

 private:
  Tensor run_shared_expert(const Tensor& input, DType dtype, const LayerContext& context) const {
    Device& device = context.device;
    const Tensor out = device.arena().alloc(dtype, input.rows, input.cols);
    const Arena::Scope scope(device.arena());
    const Tensor gate_up = device.arena().alloc(dtype, input.rows, shared_gate_up_.rows);
    ops::Linear{.x = context.as_input(input, shared_gate_up_), .weight = shared_gate_up_, .out = gate_up}.run(device);
    const Tensor activated = context.alloc_input(shared_down_);
    device.run(ops::SwiGlu{.gate_up = gate_up, .out = activated});
    ops::Linear{.x = activated, .weight = shared_down_, .out = out}.run(device);
    return out;
  }

  ExpertsSpec spec_;
  Tensor input_norm_;
  Tensor router_;  // one row for each expert, and then the shared expert's gate
  ops::Weight gate_up_;
  ops::Weight down_;
  ops::Weight shared_gate_up_;
  ops::Weight shared_down_;
};

}  // namespace

ExpertsSpec ExpertsSpec::read(const ConfigReader& config, std::string_view size_key) {
  constexpr int64_t kMaxExperts = 4096;
  const std::string_view count_key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  ExpertsSpec spec{.experts = config.size(count_key),
                   .top_k = config.size("num_experts_per_tok"),
                   .intermediate = config.width(size_key)};
  if (spec.experts > kMaxExperts) config.refuse_malformed(count_key, std::format("at most {}", kMaxExperts));
  if (spec.top_k > spec.experts)
    config.refuse_malformed("num_experts_per_tok", std::format("at most the {} experts", spec.experts));
  return spec;
}

std::string ExpertsSpec::expert_prefix(int64_t expert) const { return std::format("{}.experts.{}.", module, expert); }

std::unique_ptr<Sublayer> ExpertsSpec::allocate(WeightBuilder& weights) const {
  return std::make_unique<ExpertsSublayer>(*this, weights);
}

}  // namespace draftsmith
