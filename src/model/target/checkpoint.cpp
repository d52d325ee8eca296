#include "model/target/checkpoint.h"

#include <algorithm>

#include "io/digest.h"
#include "model/target/weights.h"

namespace draftsmith {

TargetCheckpoint TargetCheckpoint::open(const std::filesystem::path& folder, const TargetConfig& config) {
  TargetCheckpoint checkpoint{.files = TensorFiles::open_model(folder), .prefix = "model."};
  // A checkpoint with a vision tower nests the text model.
  if (checkpoint.files.find("model.language_model.embed_tokens.weight") != nullptr)
    checkpoint.prefix += "language_model.";
  Stack nowhere = Stack::counting();
  for (const auto lay_out : {TargetWeights::lay_out, TargetWeights::lay_out_stage}) {
    check_weights(lay_out(config, std::ssize(config.layers), Precision{}, checkpoint.prefix, nowhere).table,
                  checkpoint.files, folder);
  }
  return checkpoint;
}

void TargetCheckpoint::load(Device& device, const WeightTable& table, Log& log) const {
  load_weights(device, table, files, log);
}

std::string TargetCheckpoint::fingerprint() const {
  constexpr int64_t kSampleBytes = 4096;
  Digest all;
  for (const auto& [name, tensor] : files.tensors()) {
    std::vector<std::byte> sample(std::min(kSampleBytes, tensor.bytes));
    tensor.read((tensor.bytes - std::ssize(sample)) / 2, sample);
    all.add(name).add(sample);
  }
  return all.text();
}

}  // namespace draftsmith
