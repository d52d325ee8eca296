// This is DSpark, as DeepSeek's DeepSpec and the speculators package define it. A low-rank Markov head adds to each
// position's logits a bias that depends on the previous token, and a confidence head predicts whether the draft token
// will be accepted. The anchor's row usually drafts a token too.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "model/drafter/blocks.h"
#include "model/drafter/weight_builder.h"
#include "ops/confidence.h"
#include "ops/matmul.h"
#include "ops/optimizer.h"
#include "ops/rows.h"
#include "ops/sample.h"
#include "ops/selector.h"

namespace draftsmith {
namespace {

enum DsparkWeight : uint8_t { kMarkovEmbedding, kMarkovProjection, kConfidence };

struct DsparkShape {
  int64_t rank = 256;
  bool drafts_from_anchor = true;
  bool has_confidence = true;
  bool confidence_reads_markov = true;
};

void add_markov_bias(Device& device, const HeadWeights& weights, const Tensor& embedded, const Tensor& logits) {
  device.run(ops::Matmul{.a = embedded, .b = weights[kMarkovProjection], .addend = logits, .out = logits});
}

class MarkovPass final : public HeadPass {
 public:
  MarkovPass(const Inputs& inputs, const DsparkShape& shape)
      : in_(inputs),
        shape_(shape),
        previous_(inputs.device.upload_async(inputs.blocks.previous_tokens, DType::kI32)),
        embedded_(inputs.device.arena().alloc(inputs.states.dtype, inputs.states.rows, shape.rank)),
        d_embedded_(inputs.device.arena().alloc(DType::kF32, inputs.states.rows, shape.rank)) {
    in_.device.run(ops::GatherRows{in_.weights[kMarkovEmbedding], previous_, embedded_});
  }

  void on_logits(int64_t first_row, const Tensor& logits) override {
    add_markov_bias(in_.device, in_.weights, embedded_.row_range(first_row, logits.rows), logits);
  }
  bool reads_logit_gradients() const override { return true; }
  bool reads_states() const override { return shape_.has_confidence; }

  void on_logit_gradients(int64_t first_row, const Tensor& d_logits) override {
    using Form = ops::Matmul::Form;
    const Tensor& d_projection = (*in_.gradients)[kMarkovProjection];
    in_.device.run(ops::Matmul{.form = Form::kWeightGradient,
                               .a = d_logits,
                               .b = embedded_.row_range(first_row, d_logits.rows),
                               .addend = in_.accumulate || first_row > 0 ? d_projection : Tensor{},
                               .out = d_projection});
    in_.device.run(ops::Matmul{.form = Form::kInputGradient,
                               .a = d_logits,
                               .b = in_.weights[kMarkovProjection],
                               .out = d_embedded_.row_range(first_row, d_logits.rows)});
  }

  void add_loss(const Loss& loss) override {
    if (shape_.has_confidence) add_confidence_loss(loss);
    const Tensor& d_table = (*in_.gradients)[kMarkovEmbedding];
    if (!in_.accumulate) in_.device.run(ops::Fill{.out = d_table});
    in_.device.run(ops::AddToRows{d_embedded_, previous_.reshaped(previous_.cols, 1), {}, d_table});
  }

 private:
  // D-PACE's weights are made for the tokens' loss, so the confidence keeps the decaying ones.
  void add_confidence_loss(const Loss& loss) const {
    Device& device = in_.device;
    const Arena::Scope scope(device.arena());
    std::vector<float> weights = in_.blocks.label_weights;
    for (float& weight : weights) weight = static_cast<float>(weight / loss.total_weight);
    const ops::ConfidenceLoss op{.states = in_.states,
                                 .embedded = shape_.confidence_reads_markov ? embedded_ : Tensor{},
                                 .parameters = in_.weights[kConfidence],
                                 .overlaps = loss.overlaps,
                                 .predictions = loss.predictions,
                                 .labels = loss.labels,
                                 .weights = device.upload_async(weights, DType::kF32),
                                 .losses = device.arena().alloc_like(loss.label_weights),
                                 .d_logits = device.arena().alloc_like(loss.label_weights),
                                 .d_states = loss.d_states,
                                 .d_embedded = d_embedded_,
                                 .d_parameters = (*in_.gradients)[kConfidence]};
    device.run(op);
    device.run(ops::AddDot{.a = op.losses, .b = op.weights, .total = loss.total});
  }

  Inputs in_;
  DsparkShape shape_;
  Tensor previous_;
  Tensor embedded_;
  Tensor d_embedded_;
};

class Dspark final : public DrafterArchitecture {
 public:
  explicit Dspark(const DsparkShape& shape) : shape_(shape) {}

  const Kind& kind() const override { return dspark_kind(); }
  bool drafts_from_anchor() const override { return shape_.drafts_from_anchor; }

  Json config_values() const override {
    return {{"markov_rank", shape_.rank},
            {"markov_head_type", "vanilla"},
            {"enable_confidence_head", shape_.has_confidence},
            {"confidence_head_with_markov", shape_.confidence_reads_markov},
            {"sample_from_anchor", shape_.drafts_from_anchor}};
  }

  // The projection starts at zero, so that a new Markov head changes no logit.
  HeadWeights add_weights(DrafterWeightBuilder& builder, const DrafterConfig& config) const override {
    builder.set_prefix("markov_head.");
    HeadWeights weights{builder.matrix("markov_w1.weight", config.vocabulary, shape_.rank, 0.25F),
                        builder.matrix("markov_w2.weight", config.vocabulary, shape_.rank, 0)};
    if (!shape_.has_confidence) return weights;
    builder.set_prefix("confidence_head.proj.");
    Tensor confidence =
        builder.small_tensor("weight", {1, config.hidden + (shape_.confidence_reads_markov ? shape_.rank : 0)}, 0);
    builder.small_tensor("bias", {1}, 0);
    // The bias is allocated right after the weight, and ConfidenceLoss reads both as one row.
    confidence.stride = confidence.cols += ops::ConfidenceLoss::kBiasWidth;
    weights.push_back(confidence);
    return weights;
  }

  std::unique_ptr<HeadPass> start_pass(const HeadPass::Inputs& inputs) const override {
    return std::make_unique<MarkovPass>(inputs, shape_);
  }

  // Each position's bias depends on the token chosen before it, so the positions take turns.
  Drafts choose_tokens(const DraftedBlocks& blocks) const override {
    Device& device = blocks.device;
    const int64_t size = blocks.block_size();
    const int64_t count = std::ssize(blocks.anchors);
    const int64_t first = shape_.drafts_from_anchor ? 0 : 1;
    Drafts drafts{.logits = blocks.target.logits(device, blocks.states)};
    const Arena::Scope scope(device.arena());
    const Tensor tokens = device.arena().alloc(DType::kI32, size - first, count);
    const Tensor embedded = device.arena().alloc(blocks.states.dtype, count, shape_.rank);
    Tensor previous = device.upload_async(blocks.anchors, DType::kI32);
    for (int64_t position = first; position < size; ++position) {
      const Tensor logits{drafts.logits.at(position), drafts.logits.dtype, count, drafts.logits.cols,
                          size * drafts.logits.stride};
      std::vector<uint64_t> keys(count);
      for (int64_t block = 0; block < count; ++block) keys[block] = blocks.keys[block * size + position];
      device.run(ops::GatherRows{blocks.weights[kMarkovEmbedding], previous, embedded});
      add_markov_bias(device, blocks.weights, embedded, logits);
      previous = tokens.row_range(position - first, 1);
      device.run(ops::Sample{logits,
                             {blocks.temperature},
                             blocks.temperature > 0 ? device.upload_async(keys, DType::kI32, count) : Tensor{},
                             previous});
    }
    drafts.take_by_step(device.download<int32_t>(tokens), count);
    for (int32_t& row : drafts.rows) row = static_cast<int32_t>(row % count * size + first + row / count);
    return drafts;
  }

  std::string gguf_name(const std::string& module) const override {
    static const std::map<std::string, std::string> names{{"markov_head.markov_w1", "markov_w1"},
                                                          {"markov_head.markov_w2", "markov_w2"},
                                                          {"confidence_head.proj", "conf_proj"}};
    return names.at(module);
  }
  Json gguf_values() const override {
    return {{"sample_from_anchor", shape_.drafts_from_anchor}, {"has_confidence_head", shape_.has_confidence}};
  }
  void check_gguf(const DrafterConfig& /*config*/) const override {
    if (!shape_.has_confidence || shape_.confidence_reads_markov) return;
    throw UserError("--format gguf", "llama.cpp cannot load a confidence head without confidence_head_with_markov",
                    "serve this drafter with vLLM or SGLang");
  }

 private:
  DsparkShape shape_;
};

DrafterArchitecture::Pointer make_dspark(const DrafterConfig& /*config*/, bool extends_trained) {
  return std::make_shared<Dspark>(DsparkShape{.drafts_from_anchor = !extends_trained});
}

DrafterArchitecture::Pointer read_dspark(const DrafterArchitecture::Keys& keys, const DrafterConfig& /*config*/) {
  const auto flag = [&](std::string_view key, bool fallback) { return keys.holder_of(key).flag(key, fallback); };
  const bool is_speculators = keys.top.has("speculators_model_type");
  if (is_speculators ? keys.top.text("speculators_model_type") != dspark_kind().name
                     : !keys.holder_of("markov_rank").has("markov_rank"))
    return nullptr;
  if (const ConfigReader& holder = keys.holder_of("markov_head_type");
      holder.text("markov_head_type", "vanilla") != "vanilla")
    holder.refuse("markov_head_type", "but only vanilla is supported",
                  "use a DSpark drafter with a vanilla Markov head");
  // Without sample_from_anchor, vLLM and llama.cpp go by the layout.
  return std::make_shared<Dspark>(
      DsparkShape{keys.holder_of("markov_rank").width("markov_rank", 256), flag("sample_from_anchor", !is_speculators),
                  flag("enable_confidence_head", is_speculators), flag("confidence_head_with_markov", true)});
}

}  // namespace

const DrafterArchitecture::Kind& dspark_kind() {
  static const DrafterArchitecture::Kind kind{
      .name = "dspark",
      .title = "DSpark",
      .class_name = "Qwen3DSparkModel",
      .first_vllm = "0.25.0",
      .first_sglang = "0.5.16",
      .serving_method = "dspark",
      .config_keys = {"markov_rank", "markov_head_type", "enable_confidence_head", "confidence_head_with_markov",
                      "sample_from_anchor"},
      .has_keys_at_top_level = true,
      .make = make_dspark,
      .read = read_dspark};
  return kind;
}

}  // namespace draftsmith
