#include "model/target/checkpoint.h"

#include "model/target/weights.h"

namespace draftsmith {

TargetCheckpoint TargetCheckpoint::open(const std::filesystem::path& folder, const TargetConfig& config) {
  TargetCheckpoint checkpoint{.files = TensorFiles::open_model(folder), .prefix = "model."};
  // A checkpoint with a vision tower nests the text model.
  if (checkpoint.files.find("model.language_model.embed_tokens.weight") != nullptr)
    checkpoint.prefix += "language_model.";
  Stack nowhere = Stack::counting();
  check_weights(
      TargetWeights::lay_out(config, std::ssize(config.layers), Precision{}, checkpoint.prefix, nowhere).table,
      checkpoint.files, folder);
  return checkpoint;
}

}  // namespace draftsmith
