#pragma once

#include "model/proposer.h"
#include "model/target/checkpoint.h"
#include "model/target/weights.h"

namespace draftsmith {

// Drafts with the multi-token prediction (MTP) head in a target's own checkpoint (DeepSeek-AI, 2024, arXiv:2412.19437).
// The head is one decoder layer. It reads a token together with the final state before it, and predicts the next token.
//
// vLLM puts that pair at the state's position, and this class puts it at the token's, leaving position 0 unused. RoPE
// is relative, so the drafts are the same, and a cached prefix does not depend on the token that follows it.
class MtpHead final : public Proposer {
 public:
  // The head drafts one token at a time, so this only bounds the memory of a step.
  static constexpr int32_t kMaxDraftTokens = 31;

  // The config must have an mtp_layer.
  MtpHead(Device& device, const TargetConfig& target, DType dtype);

  // A fine-tune may have dropped the head's tensors, and kept its config.
  static bool is_in(const TargetCheckpoint& checkpoint);
  void load(const TargetCheckpoint& checkpoint, Log& log);

  FeatureSpec features() const override { return {.final_states = true}; }
  std::vector<int64_t> cache_widths() const override { return {2 * attention_.shape.kv_width(), hidden_}; }
  int32_t max_draft_tokens() const override { return kMaxDraftTokens; }
  void add_context(const Context& context) override;
  Drafts propose(const Request& request) override;

 private:
  Tensor cached_states_before(const ForwardPass& pass) const;
  // Returns the layer's input, in the arena.
  Tensor fuse(const Tensor& embedded, const Tensor& states) const;
  LayerContext layer_context(const ForwardPass& pass) const;
  ForwardPass drafting_pass(const Request& request, int32_t step) const;

  Device& device_;
  LayerSpec spec_;
  AttentionSpec attention_;
  int64_t hidden_;
  float epsilon_;
  Memory memory_;
  WeightTable table_;
  Tensor embedding_norm_;
  Tensor state_norm_;
  ops::Weight fusion_;
  TargetLayer layer_;
  Tensor final_norm_;
};

}  // namespace draftsmith
