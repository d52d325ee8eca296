#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/formats/quantisation.h"
#include "model/layers/layer_spec.h"

namespace draftsmith {

// Holds the sizes that config.json states for the model as a whole. They are for fingerprints and for a family to build
// its layers from. The forward pass reads only the layers' own specs.
struct NominalSizes {
  AttentionShape attention;
  Rope rope;
  int64_t intermediate = 0;
  bool tied_head = false;
};

// Holds the defaults of a new drafter for this target.
struct DrafterDefaults {
  std::optional<AttentionShape> attention;  // if empty, the shape follows from the hidden size
  int64_t intermediate = 0;
  double rope_theta = 0;
  std::optional<int32_t> mask_token;  // the id that the published drafters of this family use
  // This is set where published drafters were trained on the scaled embedding, and their configs do not say so.
  bool must_state_embedding_scale = false;
};

// Holds the constants by which some families multiply parts of the forward pass.
struct TargetScales {
  float embedding = 1;
  float residual = 1;  // for each sublayer's output
  float logits = 1;
  float logit_cap = 0;  // 0 stands for no soft cap
};

// Describes a target model as plain data. A file in model/families builds it from config.json.
struct TargetConfig {
  std::string model_type;  // for messages and fingerprints only
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t max_positions = 0;
  float epsilon = 0;
  float norm_offset = 0;  // An RMSNorm multiplies by its stored weight plus this.
  bool tied_head = false;
  // Servers give each token several positions, for images. For text they are all equal.
  bool multimodal_rope = false;
  TargetScales scales;
  std::vector<LayerSpec> layers;
  std::optional<LayerSpec> mtp_layer;  // the layer of the MTP head that this family's checkpoints may hold
  // These are false for an architecture that no family describes. Its layers are then only counted, and its logits are
  // known if they are the LM head of an RMSNorm.
  bool has_known_layers = true;
  bool has_known_logits = true;
  Quantisation quantisation;
  // Holds, by server, the first release that gives a drafter this family's hidden states, where that is later than
  // every drafter needs. An empty text means that none does.
  std::map<std::string, std::string> first_server_releases;
  NominalSizes nominal;
  DrafterDefaults drafter;

  // Returns the first mixture of experts among the layers, or null for a dense model.
  const ExpertsSpec* experts() const;

  // Reads the folder's config.json, and refuses a model that no family describes or whose weights no format reads.
  static TargetConfig read(const std::filesystem::path& folder);
  // Works as read() does, for a command that reads no weights, and so takes any quantisation.
  static TargetConfig read_shapes(const std::filesystem::path& folder);
  // Works as read_shapes() does, for a command that does not run the layers, and so takes any architecture.
  static TargetConfig read_without_layers(const std::filesystem::path& folder);
  // Returns the shapes of a published model, by one of preset_names().
  static TargetConfig preset(std::string_view name);
  static std::vector<std::string> preset_names();
};

}  // namespace draftsmith
