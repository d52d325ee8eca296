#pragma once

#include <filesystem>
#include <string>

#include "model/weight_table.h"

namespace draftsmith {

// A PEFT LoRA adapter, matched to a target. Each of its tensors is used or refused, but for those of the parts that
// text does not pass through, such as a vision tower.
class Adapter {
 public:
  // `table` lists the whole target, whose names in `base` start with `prefix`.
  Adapter(const std::filesystem::path& folder, const WeightTable& table, TensorFiles base, const std::string& prefix);

  // The target's tensors, with those that the adapter holds whole in their place.
  const TensorFiles& files() const { return files_; }
  const WeightEdits& edits() const { return edits_; }
  const std::string& fingerprint() const { return fingerprint_; }
  // A line for the log.
  const std::string& summary() const { return summary_; }

 private:
  TensorFiles files_;
  WeightEdits edits_;
  std::string fingerprint_;
  std::string summary_;
};

}  // namespace draftsmith
