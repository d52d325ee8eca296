#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/json.h"
#include "model/config_reader.h"
#include "model/drafts.h"
#include "model/embedding_and_head.h"

namespace draftsmith {

struct Blocks;
struct DrafterConfig;
class DrafterWeightBuilder;

// Holds the tensors that an architecture adds after the drafter's final norm, in the order of their allocation.
using HeadWeights = std::vector<Tensor>;

// Computes an architecture's own part of the loss in one training or validation pass. This base class adds nothing to
// the LM head's loss.
class HeadPass {
 public:
  struct Inputs {
    Device& device;
    const HeadWeights& weights;
    const Blocks& blocks;
    Tensor states;  // [labels, hidden], after the final norm
    Tensor lm_head;
    const HeadWeights* gradients = nullptr;  // null in validation
    bool accumulate = false;                 // whether to add to the matrices' gradients, or to overwrite them
  };
  // Holds the results of the LM head's loss, which add_loss() adds to.
  struct Loss {
    Tensor labels;
    Tensor predictions;
    Tensor overlaps;       // F32 [1, labels]: Σ min(p, q), if the loss compares with the teacher's distribution
    Tensor label_weights;  // those that the LM head's loss had
    double total_weight;   // what Blocks::label_weights are divided by
    Tensor total;          // F32 [1, 1]
    Tensor d_states;       // the gradient of Inputs::states
  };

  virtual ~HeadPass() = default;

  // Receives each chunk of the LM head's logits before their loss is computed, and may change them.
  virtual void on_logits(int64_t /*first_row*/, const Tensor& /*logits*/) {}
  // If the logits were changed by weights of the architecture's own, those need the logits' gradient.
  virtual bool reads_logit_gradients() const { return false; }
  virtual void on_logit_gradients(int64_t /*first_row*/, const Tensor& /*d_logits*/) {}
  // Returns whether add_loss() reads the states, so that their gradient must not overwrite them.
  virtual bool reads_states() const { return false; }
  // May replace the LM head's top-1 predictions with the architecture's own, under teacher forcing.
  virtual void predict(const Tensor& /*predictions*/) {}
  virtual void add_loss(const Loss& /*loss*/) {}
};

// Holds the result of the drafter's layers in a decode step.
struct DraftedBlocks {
  Device& device;
  const HeadWeights& weights;
  const EmbeddingAndHead& target;
  Tensor states;  // after the final norm, one block after another
  std::vector<int32_t> anchors;
  float temperature = 0;
  std::vector<uint64_t> keys;  // by row

  int64_t block_size() const { return states.rows / std::ssize(anchors); }
  Tensor upload_keys() const {
    return temperature > 0 ? device.upload_async(keys, DType::kI32, states.rows) : Tensor{};
  }
};

// Defines how one kind of drafter differs from plain DFlash. Each kind is one file in architectures/ and one row in
// architecture.cpp. An instance holds the sizes of one drafter's extra parts.
class DrafterArchitecture {
 public:
  // Holds the sections of a drafter's config.json. Layouts differ in whether a key is in `own` or at the top level.
  struct Keys {
    const ConfigReader& own;
    const ConfigReader& top;
    const ConfigReader& transformer;  // the sizes of the layers

    const ConfigReader& holder_of(std::string_view key) const { return own.has(key) ? own : top; }
  };
  using Pointer = std::shared_ptr<const DrafterArchitecture>;
  struct Kind {
    std::string_view name;        // as --arch and the speculators layout spell it
    std::string_view title;       // for messages and model cards
    std::string_view class_name;  // in config.json's `architectures`
    // These are the first releases of the servers that load this kind.
    std::string_view first_vllm;
    std::string_view first_sglang;
    std::string_view serving_method = "dflash";  // a row of export/serving.cpp
    std::vector<std::string_view> config_keys;
    bool has_keys_at_top_level = false;  // in the z-lab layout, rather than in dflash_config
    bool has_convolutions = false;
    bool speculators_non_causal = false;  // the default of sliding_window_non_causal in that layout
    // Makes the architecture at its default sizes. Throws UserError if it does not suit the config. If it extends
    // a trained DFlash drafter, it must start with the same drafts.
    Pointer (*make)(const DrafterConfig& config, bool extends_trained) = nullptr;
    // Returns null if config.json describes another kind.
    Pointer (*read)(const Keys& keys, const DrafterConfig& config) = nullptr;
  };

  virtual ~DrafterArchitecture() = default;

  // Returns every kind, with plain DFlash first.
  static const std::vector<const Kind*>& kinds();
  static std::vector<std::string> names();
  // Returns null for an unknown name.
  static const Kind* find(std::string_view name);
  static Pointer read(const Keys& keys, const DrafterConfig& config);

  virtual const Kind& kind() const = 0;
  bool is_plain() const { return &kind() == kinds().front(); }

  // Returns whether each row of a block predicts the token after its position, and not the one at it.
  virtual bool drafts_from_anchor() const { return false; }

  // Returns the values of Kind::config_keys, which both layouts of config.json spell alike.
  virtual Json config_values() const;
  virtual HeadWeights add_weights(DrafterWeightBuilder& /*builder*/, const DrafterConfig& /*config*/) const {
    return {};
  }
  // The pass allocates from the caller's scope of the arena.
  virtual std::unique_ptr<HeadPass> start_pass(const HeadPass::Inputs& /*inputs*/) const {
    return std::make_unique<HeadPass>();
  }
  // Chooses the draft tokens. It allocates from the caller's scope of the arena.
  virtual Drafts choose_tokens(const DraftedBlocks& blocks) const = 0;

  // Returns llama.cpp's name for one of the architecture's own modules, and its keys, which are counts or flags.
  virtual std::string gguf_name(const std::string& module) const;
  virtual Json gguf_values() const;
  // Throws UserError if llama.cpp cannot serve this drafter.
  virtual void check_gguf(const DrafterConfig& /*config*/) const {}
};

DrafterArchitecture::Pointer plain_dflash();
const DrafterArchitecture::Kind& dflash_kind();
const DrafterArchitecture::Kind& dflash2_kind();
const DrafterArchitecture::Kind& dspark_kind();

// This is the remedy in errors about a drafter's file that holds something unsupported.
inline constexpr std::string_view kUsePlainDrafter = "use a plain DFlash, DFlash 2 or DSpark drafter";

}  // namespace draftsmith
