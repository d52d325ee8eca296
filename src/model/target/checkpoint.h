#pragma once

#include <filesystem>
#include <string>

#include "io/safetensors.h"
#include "model/target/config.h"
#include "model/weight_table.h"

namespace draftsmith {

// A target's weight files, known to hold every tensor that its config implies.
struct TargetCheckpoint {
  TensorFiles files;
  std::string prefix;

  static TargetCheckpoint open(const std::filesystem::path& folder, const TargetConfig& config);
  void load(Device& device, const WeightTable& table, Log& log) const;
  // Of a piece of every tensor: enough to tell a fine-tune from its base without reading them whole.
  std::string fingerprint() const;
};

}  // namespace draftsmith
