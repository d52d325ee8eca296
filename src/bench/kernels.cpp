#include "bench/kernels.h"

#include <format>

#include "core/random.h"
#include "model/drafter/blocks.h"
#include "ops/delta_net.h"
#include "ops/experts.h"
#include "ops/norm.h"
#include "ops/quantise.h"
#include "ops/rows.h"
#include "ops/swiglu.h"

namespace draftsmith {
namespace {

double bytes_of(std::initializer_list<Tensor> tensors) {
  double bytes = 0;
  for (const Tensor& tensor : tensors) bytes += static_cast<double>(tensor.bytes());
  return bytes;
}

template <typename Spec>
const Spec* first_mixer(const TargetConfig& target) {
  for (const LayerSpec& layer : target.layers) {
    if (const Spec* spec = std::get_if<Spec>(&layer.mixer)) return spec;
  }
  return nullptr;
}

class KernelBench {
 public:
  KernelBench(Device& device, const Precision& precision, const Workload& workload, const Batch& batch)
      : device_(device), precision_(precision), workload_(workload), batch_(batch) {}

  std::vector<KernelTime> run(const TargetConfig& target) {
    times_.clear();
    if (const auto* spec = first_mixer<DeltaNetSpec>(target)) delta_net(*spec);
    if (const auto* spec = first_mixer<AttentionSpec>(target)) target_attention(*spec);
    const DrafterConfig drafter = benchmark_drafter(target);
    for (const bool sliding : {false, true}) drafter_attention(drafter, sliding);
    std::visit([&](const auto& spec) { mlp(spec, target.hidden); }, target.layers.back().mlp);
    return times_;
  }

 private:
  Tensor random(DType dtype, int64_t rows, int64_t cols, float mean = 0) {
    const Tensor tensor = device_.arena().alloc(dtype, rows, cols);
    device_.run(ops::Fill{.out = tensor, .mean = mean, .deviation = 1, .key = mix(device_.arena().used())});
    return tensor;
  }
  Tensor activations(int64_t cols) { return random(precision_.activations, batch_.rows(), cols); }
  Tensor operand(int64_t cols) { return device_.arena().alloc(precision_.target_format().input, batch_.rows(), cols); }

  template <typename... Ops>
  void time(std::string name, double flops, double bytes, const Ops&... ops) {
    std::vector<std::unique_ptr<Event>> marks;
    marks.push_back(device_.record());
    for (int64_t call = 0; call < workload_.warm_up_steps + workload_.steps; ++call) {
      (device_.run(ops), ...);
      marks.push_back(device_.record());
    }
    std::vector<double> seconds;
    for (size_t call = workload_.warm_up_steps; call + 1 < marks.size(); ++call) {
      seconds.push_back(marks[call + 1]->seconds_since(*marks[call]));
    }
    times_.push_back({std::move(name), median(seconds), flops, bytes});
  }

  void delta_net(const DeltaNetSpec& shape) {
    const Arena::Scope scope(device_.arena());
    const ops::CausalConv conv{.x = activations(shape.conv_width()),
                               .weight = random(DType::kF32, shape.conv_width(), ops::CausalConv::kTaps),
                               .positions = device_.upload_async(batch_.positions, DType::kI32),
                               .out = activations(shape.conv_width())};
    time("convolution", 0, bytes_of({conv.x, conv.out}), conv);
    const ops::GatedDeltaRule rule{.q = conv.out.col_range(0, shape.key_width()),
                                   .k = conv.out.col_range(shape.key_width(), shape.key_width()),
                                   .v = conv.out.col_range(2 * shape.key_width(), shape.value_width()),
                                   .key_dim = shape.key_dim,
                                   .a = activations(shape.value_heads),
                                   .b = activations(shape.value_heads),
                                   .a_log = random(DType::kF32, 1, shape.value_heads),
                                   .dt_bias = random(DType::kF32, 1, shape.value_heads, -3),
                                   .document_offsets = device_.upload_async(batch_.document_offsets, DType::kI32),
                                   .out = activations(shape.value_width())};
    time("gated delta rule", 6.0 * static_cast<double>(rule.v.size() * shape.key_dim), bytes_of({conv.out, rule.out}),
         rule);
    const ops::GatedHeadNorm norm{.x = rule.out,
                                  .gate = activations(rule.out.cols),
                                  .weight = random(DType::kF32, 1, shape.value_dim),
                                  .epsilon = 1e-6F,
                                  .out = operand(rule.out.cols)};
    time("gated norm", 0, bytes_of({norm.x, norm.gate, norm.out}), norm);
  }

  // Returns an attention operation on random inputs, and the FLOPs of its forward pass.
  std::pair<ops::Attention, double> attention(const AttentionShape& shape, const std::vector<ops::KeySpans>& spans,
                                              int64_t keys) {
    const DType dtype = precision_.activations;
    const int64_t queries = std::ssize(spans);
    double seen = 0;
    for (const ops::KeySpans& row : spans)
      seen += row.context_end - row.context_begin + row.block_end - row.block_begin;
    return {{.q = random(dtype, queries, shape.q_width()),
             .k = random(dtype, keys, shape.kv_width()),
             .v = random(dtype, keys, shape.kv_width()),
             .spans = device_.upload_async(spans, DType::kI32, queries),
             .head_dim = shape.head_dim,
             .out = random(dtype, queries, shape.q_width())},
            4 * seen * static_cast<double>(shape.q_width())};
  }

  void target_attention(const AttentionSpec& spec) {
    const Arena::Scope scope(device_.arena());
    auto [op, flops] = attention(spec.shape, ops::causal_spans(batch_.positions), batch_.rows());
    if (spec.output_gate) op.gate = activations(op.q.cols);
    time("target attention", flops, bytes_of({op.q, op.k, op.v, op.gate, op.out}), op);
  }

  void drafter_attention(const DrafterConfig& drafter, bool sliding) {
    Arena& arena = device_.arena();
    const Arena::Scope scope(arena);
    const std::vector<ops::KeySpans> spans = block_spans(batch_, batch_.anchors, drafter, {.sliding = sliding});
    auto [op, flops] = attention(drafter.attention, spans, batch_.rows() + std::ssize(spans));
    op.log_sum_exp = arena.alloc(DType::kF32, op.q.rows, op.heads());
    const ops::AttentionBackward backward{.forward = op,
                                          .d_out = random(op.q.dtype, op.q.rows, op.q.cols),
                                          .d_q = arena.alloc_like(op.q),
                                          .d_k = arena.alloc_like(op.k),
                                          .d_v = arena.alloc_like(op.v)};
    const std::string name = std::format("drafter attention, {}", sliding ? "sliding" : "full");
    const double bytes = bytes_of({op.q, op.k, op.v, op.out});
    time(name + ", forward", flops, bytes, op);
    time(name + ", both passes", 3.5 * flops, 3 * bytes, op, backward);
  }

  void mlp(const DenseMlpSpec& spec, int64_t hidden) {
    const Arena::Scope scope(device_.arena());
    const ops::RmsNorm norm{
        .x = activations(hidden), .weight = random(DType::kF32, 1, hidden), .epsilon = 1e-6F, .out = operand(hidden)};
    time("norm", 0, bytes_of({norm.x, norm.out}), norm);
    const ops::SwiGlu swiglu{
        .gate_up = activations(2 * spec.intermediate), .out = operand(spec.intermediate), .glu = spec.glu};
    time("SwiGLU", 0, bytes_of({swiglu.gate_up, swiglu.out}), swiglu);
  }

  Tensor random_weight(int64_t rows, int64_t cols) {
    const Tensor weight = device_.arena().alloc(precision_.target_format().input, rows, cols);
    const Arena::Scope scope(device_.arena());
    const Tensor values = weight.dtype == DType::kFP8 ? device_.arena().alloc(DType::kBF16, rows, cols) : weight;
    device_.run(ops::Fill{.out = values, .deviation = 0.02F, .key = mix(device_.arena().used())});
    if (weight.dtype == DType::kFP8) device_.run(ops::Quantise{.x = values, .out = weight});
    return weight;
  }

  // The time covers the router's matmul, routing, sorting, both matmuls and the weighted sum, but no shared expert.
  void mlp(const ExpertsSpec& spec, int64_t hidden) {
    Arena& arena = device_.arena();
    const Arena::Scope scope(arena);
    const int64_t tokens = batch_.rows();
    const ops::Matmul router{.a = activations(hidden),
                             .b = random(precision_.activations, spec.experts, hidden),
                             .out = arena.alloc_padded(DType::kF32, tokens, spec.experts)};
    ops::RoutedExperts experts{.x = precision_.fp8_target ? ops::quantised(device_, router.a) : router.a,
                               .gate_up = random_weight(spec.experts * 2 * spec.intermediate, hidden),
                               .down = random_weight(spec.experts * hidden, spec.intermediate),
                               .experts = arena.alloc(DType::kI32, tokens, spec.top_k),
                               .weights = arena.alloc(DType::kF32, tokens, spec.top_k),
                               .out = activations(hidden),
                               .glu = spec.glu};
    if (spec.has_biases) {
      experts.gate_up_bias = random(precision_.activations, 1, experts.gate_up.rows);
      experts.down_bias = random(precision_.activations, 1, experts.down.rows);
    }
    for (const bool skewed : {false, true}) {
      const ImposedRouting routing(device_, spec, tokens, skewed, 0);
      time(std::format("routed experts, {} routing", routing.load.routing), router.flops() + experts.flops(),
           bytes_of({experts.x, experts.gate_up, experts.down, experts.out, experts.out}), router,
           ops::RouteTokens{routing.logits, spec.renormalise, experts.experts, experts.weights}, experts);
      times_.back().load = routing.load;
    }
  }

  void mlp(const Gemma4MlpSpec& spec, int64_t hidden) {
    mlp(spec.dense, hidden);
    if (spec.experts) mlp(*spec.experts, hidden);
  }

  Device& device_;
  const Precision& precision_;
  const Workload& workload_;
  const Batch& batch_;
  std::vector<KernelTime> times_;
};

}  // namespace

std::vector<KernelTime> benchmark_kernels(Device& device, const TargetConfig& target, const Precision& precision,
                                          const Workload& workload, uint64_t seed) {
  const std::vector<Sample> samples = workload.documents(target.vocabulary, seed);
  const Batch batch = BatchPlan(views_of(samples), workload.batching(seed)).micro_batches(0).front();
  KernelBench bench(device, precision, workload, batch);
  device.reserve_arena(device.measure([&] { bench.run(target); }).arena_bytes);
  return bench.run(target);
}

}  // namespace draftsmith
