#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/drafter/architecture.h"
#include "model/target/config.h"

namespace draftsmith {

inline constexpr int64_t kDefaultDrafterLayers = 5;

// Returns taps spaced evenly from layer 1 to the third layer from the end.
std::vector<int64_t> default_taps(int64_t target_layers, int64_t count = kDefaultDrafterLayers);

// Holds the user's choices for a drafter. A field that is left empty gets a default that suits the target.
struct DrafterChoices {
  std::optional<int64_t> layers;
  std::vector<int64_t> taps;
  std::optional<int64_t> block_size;
  std::optional<int64_t> window;  // 0 means full attention
  bool causal = false;
  std::vector<std::string> layer_types;  // "full" or "sliding"
  std::string arch;                      // one of DrafterArchitecture::names(), or empty
};

struct DrafterLayerType {
  bool sliding = false;
  bool causal = false;  // within a block

  auto operator<=>(const DrafterLayerType&) const = default;
};

// Describes a DFlash drafter (Chen et al., 2026, arXiv:2602.06036). Its layers are plain Qwen3 layers whatever the
// target is: they have no attention gate and no offset on norm weights, and unscaled RoPE rotates the whole head.
struct DrafterConfig {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t max_positions = 0;
  float epsilon = 1e-6F;
  double rope_theta = 0;
  AttentionShape attention;
  std::vector<DrafterLayerType> layers;
  int64_t window = 0;  // for the sliding-window layers
  int64_t target_layers = 0;
  std::vector<int64_t> taps;  // the outputs of these target layers, counted from 0
  int64_t block_size = 0;
  int64_t mask_token = 0;
  // The drafter reads the embedding's rows as they are stored. If the target scales them, the drafter's files say that
  // it does not, since a converter may otherwise copy the target's scale.
  bool target_scales_embedding = false;
  DrafterArchitecture::Pointer architecture = plain_dflash();

  std::string_view arch() const { return architecture->kind().name; }
  // Turns a plain DFlash drafter into the architecture that the choices name, if they name one.
  void follow_arch(const DrafterChoices& choices, bool is_trained);
  // Returns the first row of a block that drafts a token. In most architectures the anchor's row drafts nothing.
  int32_t first_drafting_row() const { return architecture->drafts_from_anchor() ? 0 : 1; }
  int32_t draft_tokens() const { return static_cast<int32_t>(block_size) - first_drafting_row(); }
  // Returns the tokens that a block spans: the anchor and the draft tokens.
  int64_t tokens_per_pass() const { return draft_tokens() + 1; }
  int64_t feature_width() const { return std::ssize(taps) * hidden; }

  // Returns whether attention within a block is causal, or nothing if the layers differ.
  std::optional<bool> causal() const;
  bool mixes_layer_types() const;

  // Throws UserError if the user's choices contradict this drafter, which was loaded from `source`.
  void refuse_other(const DrafterChoices& choices, std::optional<int64_t> chosen_mask, std::string_view source) const;

  // Returns the config of a new drafter. The caller sets mask_token, since it depends on the data.
  static DrafterConfig for_target(const TargetConfig& target, const DrafterChoices& choices);
};

}  // namespace draftsmith
