#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "io/safetensors.h"
#include "model/formats/stored_weight.h"
#include "model/target/adapter.h"
#include "model/target/config.h"
#include "model/weight_table.h"

namespace draftsmith {

// Holds a target's weight files, which have been checked for every tensor that its config implies.
struct TargetCheckpoint {
  TensorFiles files;
  std::string prefix;  // starts the name of every tensor but the LM head's
  std::optional<Adapter> adapter;
  // The config that these weights fit. Its LM head is untied if they hold one of their own.
  TargetConfig config;
  std::vector<std::string> warnings;

  // Without `has_layers`, only the embedding, the final norm and the LM head have to be there.
  static TargetCheckpoint open(const std::filesystem::path& folder, const TargetConfig& config,
                               const std::filesystem::path& adapter_folder = {}, bool has_layers = true);
  // Logs the warnings, and what the adapter changes.
  void report(Log& log) const;
  WeightTable with_stored_names(WeightTable table) const;
  // Loads the weights with the adapter merged in. The names in `table` have no prefix.
  void load(Device& device, const WeightTable& table, Log& log) const;
  // Opens a part's stored weight, or returns null if the adapter changes it.
  std::shared_ptr<const StoredWeight> open_unedited(const WeightPart& part) const;
  // Returns a fingerprint of the weights and the adapter.
  std::string fingerprint() const;
};

}  // namespace draftsmith
