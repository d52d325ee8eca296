#pragma once

#include <memory>
#include <vector>

#include "model/embedding_and_head.h"
#include "model/precision.h"
#include "model/target/config.h"

namespace draftsmith {

inline constexpr const char* kEmbeddingName = "embed_tokens.weight";
inline constexpr const char* kHeadName = "lm_head.weight";

// Says in which formats the device holds a target's weights.
struct TargetFormats {
  DType activations = DType::kBF16;
  WeightFormats projections;

  // Gives every projection the format that `precision` asks for.
  static TargetFormats of(const Precision& precision);
};

struct TargetLayer {
  std::unique_ptr<Sublayer> mixer;
  std::unique_ptr<Sublayer> mlp;

  // Allocates the weights of layer `index` and adds them to `table`.
  static TargetLayer allocate_in(const TargetConfig& config, int64_t index, const TargetFormats& formats, Arena& memory,
                                 WeightTable& table);
};

struct TargetWeights {
  // Says which weights are not in the arena of the rest.
  struct Elsewhere {
    Arena* embedding = nullptr;
    std::vector<int64_t> layers;  // These get no memory.
  };

  EmbeddingAndHead embedding_and_head;
  std::vector<TargetLayer> layers;
  Tensor final_norm;
  // The names in this table lack the prefix that a checkpoint puts before the text model's tensors.
  WeightTable table;
  std::vector<int64_t> layer_starts;  // in the table, with the last layer's end

  // Allocates the embedding, the first `layer_count` layers, the LM head and the final norm.
  static TargetWeights allocate_in(const TargetConfig& config, int64_t layer_count, const TargetFormats& formats,
                                   Arena& memory, const Elsewhere& elsewhere = {nullptr, {}});
};

}  // namespace draftsmith
