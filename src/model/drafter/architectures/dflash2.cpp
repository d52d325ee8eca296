// This is DFlash 2, as z-lab's `dflash` package defines it. It adds a convolution before and after each sublayer, and a
// selector that chooses among each block position's top-k tokens, given the previous token.
#include <algorithm>
#include <format>
#include <map>
#include <nlohmann/json.hpp>

#include "model/drafter/blocks.h"
#include "model/drafter/weight_builder.h"
#include "ops/block_conv.h"
#include "ops/matmul.h"
#include "ops/optimizer.h"
#include "ops/rows.h"
#include "ops/selector.h"

namespace draftsmith {
namespace {

enum SelectorWeight : uint8_t { kSelectorProjection, kPredecessorCodebook, kSuccessorCodebook };

ops::Candidates alloc_candidates(Device& device, int64_t rows, int64_t count) {
  return {device.arena().alloc(DType::kI32, rows, count), device.arena().alloc(DType::kF32, rows, count)};
}

ops::Selector selector_over(Device& device, const HeadWeights& weights, const Tensor& states,
                            const ops::Candidates& candidates) {
  const Tensor hidden = device.arena().alloc(states.dtype, states.rows, weights[kSelectorProjection].rows);
  device.run(ops::Matmul{.a = states, .b = weights[kSelectorProjection], .out = hidden});
  return {candidates, hidden, weights[kPredecessorCodebook], weights[kSuccessorCodebook]};
}

class SelectorPass final : public HeadPass {
 public:
  SelectorPass(const Inputs& inputs, int64_t count)
      : in_(inputs), candidates_(alloc_candidates(inputs.device, inputs.states.rows, count)) {}

  void on_logits(int64_t first_row, const Tensor& logits) override {
    in_.device.run(ops::TopK{logits, candidates_.row_range(first_row, logits.rows)});
  }
  bool reads_states() const override { return true; }
  void predict(const Tensor& predictions) override { in_.device.run(teacher_forced(predictions)); }

  void add_loss(const Loss& loss) override {
    using Form = ops::Matmul::Form;
    Device& device = in_.device;
    Arena& arena = device.arena();
    const Arena::Scope scope(arena);
    ops::SelectorLoss op = teacher_forced(arena.alloc_like(loss.labels));
    op.labels = loss.labels;
    op.weights = loss.label_weights;
    op.losses = arena.alloc_like(op.weights);
    op.d_scores = arena.alloc_like(candidates_.logits);
    op.d_hidden = op.selector.hidden;
    op.gates = arena.alloc(DType::kF32, op.d_hidden.rows, op.d_hidden.cols);
    op.d_previous = arena.alloc_like(op.gates);
    device.run(op);
    device.run(ops::AddDot{.a = op.losses, .b = op.weights, .total = loss.total});

    const HeadWeights& gradients = *in_.gradients;
    if (!in_.accumulate) {
      device.run(ops::Fill{.out = gradients[kPredecessorCodebook]});
      device.run(ops::Fill{.out = gradients[kSuccessorCodebook]});
    }
    device.run(
        ops::AddToRows{op.d_previous, op.previous.reshaped(op.previous.cols, 1), {}, gradients[kPredecessorCodebook]});
    device.run(ops::AddToRows{op.gates, candidates_.ids, op.d_scores, gradients[kSuccessorCodebook]});
    device.run(ops::Matmul{.form = Form::kWeightGradient,
                           .a = op.d_hidden,
                           .b = in_.states,
                           .addend = in_.accumulate ? gradients[kSelectorProjection] : Tensor{},
                           .out = gradients[kSelectorProjection]});
    device.run(ops::Matmul{.form = Form::kInputGradient,
                           .a = op.d_hidden,
                           .b = in_.weights[kSelectorProjection],
                           .addend = loss.d_states,
                           .out = loss.d_states});
    // A score includes its candidate's logit, whose gradient needs only the candidates' rows of the LM head.
    device.run(ops::AddFromRows{in_.lm_head, candidates_.ids, op.d_scores, loss.d_states});
  }

 private:
  ops::SelectorLoss teacher_forced(const Tensor& predictions) const {
    return {.selector = selector_over(in_.device, in_.weights, in_.states, candidates_),
            .previous = in_.device.upload_async(in_.blocks.previous_tokens, DType::kI32),
            .predictions = predictions};
  }

  Inputs in_;
  ops::Candidates candidates_;
};

class Dflash2 final : public DrafterArchitecture {
 public:
  Dflash2(int64_t rank, int64_t candidates) : rank_(rank), candidates_(candidates) {}

  const Kind& kind() const override { return dflash2_kind(); }

  Json config_values() const override {
    return {{"conv_kernel_size", ops::BlockConv::kTaps},
            {"conv_group_size", ops::BlockConv::kGroup},
            {"selector_rank", rank_},
            {"selector_top_k", candidates_}};
  }

  // The successor codebook starts at zero, so that a new selector picks the LM head's top-1 token.
  HeadWeights add_weights(DrafterWeightBuilder& builder, const DrafterConfig& config) const override {
    builder.set_prefix("candidate_selector.");
    return {builder.projections({"hidden_projection"}, rank_, config.hidden),
            builder.matrix("predecessor_codebook", config.vocabulary, rank_, 0.25F),
            builder.matrix("successor_codebook", config.vocabulary, rank_, 0)};
  }

  std::unique_ptr<HeadPass> start_pass(const HeadPass::Inputs& inputs) const override {
    return std::make_unique<SelectorPass>(inputs, candidates_);
  }

  Drafts choose_tokens(const DraftedBlocks& blocks) const override {
    Device& device = blocks.device;
    const ops::Candidates candidates = alloc_candidates(device, blocks.states.rows, candidates_);
    device.run(ops::TopK{blocks.target.logits(device, blocks.states), candidates});
    const ops::SelectPath op{.selector = selector_over(device, blocks.weights, blocks.states, candidates),
                             .anchors = device.upload_async(blocks.anchors, DType::kI32),
                             .tokens = device.arena().alloc(DType::kI32, 1, blocks.states.rows),
                             .temperature = blocks.temperature,
                             .keys = blocks.upload_keys(),
                             .scores = device.arena().alloc_like(candidates.logits)};
    device.run(op);
    return Drafts::after_anchors(device.download<int32_t>(op.tokens), blocks.block_size(), op.scores, candidates.ids);
  }

  std::string gguf_name(const std::string& module) const override {
    static const std::map<std::string, std::string> names{
        {"attention_conv.kernel_projection", "attn_conv_proj"},
        {"attention_conv.base_kernel", "attn_conv_base"},
        {"mlp_conv.kernel_projection", "ffn_conv_proj"},
        {"mlp_conv.base_kernel", "ffn_conv_base"},
        {"candidate_selector.hidden_projection", "selector_hidden"},
        {"candidate_selector.predecessor_codebook", "selector_predecessor"},
        {"candidate_selector.successor_codebook", "selector_successor"}};
    return names.at(module);
  }

  // llama.cpp returns the scores of all pairs of candidates in one row of the hidden size.
  void check_gguf(const DrafterConfig& config) const override {
    const int64_t min_hidden = candidates_ * (candidates_ + 1);
    if (config.hidden >= min_hidden) return;
    throw UserError("--format gguf",
                    std::format("llama.cpp needs a hidden size of {} or more for this DFlash 2 drafter, which has {}",
                                min_hidden, config.hidden),
                    "serve it with vLLM or SGLang, or train with --arch dflash");
  }

 private:
  int64_t rank_;
  int64_t candidates_;
};

DrafterArchitecture::Pointer make_dflash2(const DrafterConfig& config, bool /*extends_trained*/) {
  if (config.hidden % ops::BlockConv::kGroup != 0) {
    throw UserError("--arch",
                    std::format("dflash2 needs a hidden size that is a multiple of 16, not {}", config.hidden),
                    "pass --arch dflash");
  }
  return std::make_shared<Dflash2>(256, 16);
}

DrafterArchitecture::Pointer read_dflash2(const DrafterArchitecture::Keys& keys, const DrafterConfig& config) {
  const auto is_set = [&](std::string_view key) { return keys.holder_of(key).is_set(key); };
  if (!is_set("selector_rank") && keys.top.text("speculators_model_type", "") != dflash2_kind().name &&
      std::ranges::count(keys.top.texts("architectures"), dflash2_kind().class_name) == 0) {
    for (const std::string_view key : {"conv_kernel_size", "selector_top_k"}) {
      if (is_set(key)) keys.holder_of(key).refuse(key, "but there is no selector_rank", kUsePlainDrafter);
    }
    return nullptr;
  }
  for (const auto& [key, value] :
       {std::pair{"conv_kernel_size", ops::BlockConv::kTaps}, {"conv_group_size", ops::BlockConv::kGroup}}) {
    if (keys.holder_of(key).size(key, value) != value)
      keys.holder_of(key).refuse(key, std::format("but only {} is supported", value), kUsePlainDrafter);
  }
  if (config.hidden % ops::BlockConv::kGroup != 0) keys.transformer.refuse_malformed("hidden_size", "a multiple of 16");
  const int64_t rank = keys.holder_of("selector_rank").width("selector_rank");
  const int64_t candidates = keys.holder_of("selector_top_k").size("selector_top_k");
  if (candidates > std::min(ops::Candidates::kMax, config.vocabulary))
    keys.holder_of("selector_top_k")
        .refuse_malformed("selector_top_k", std::format("at most {}", ops::Candidates::kMax));
  return std::make_shared<Dflash2>(rank, candidates);
}

}  // namespace

const DrafterArchitecture::Kind& dflash2_kind() {
  static const DrafterArchitecture::Kind kind{
      .name = "dflash2",
      .title = "DFlash 2",
      .class_name = "DFlash2DraftModel",
      .first_vllm = "0.28.0",
      .first_sglang = "0.5.19",
      .config_keys = {"conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k"},
      .has_convolutions = true,
      .speculators_non_causal = true,
      .make = make_dflash2,
      .read = read_dflash2};
  return kind;
}

}  // namespace draftsmith
