#pragma once

#include <map>
#include <optional>
#include <string>

#include "io/safetensors.h"

namespace draftsmith {

// The models that a run read: each a hub id, an absolute path, or empty.
struct DrafterSources {
  std::string target;
  std::string adapter;
  std::string init;
};

// What a run's drafter says of itself, in its weights' metadata, so that the two cannot come apart.
struct DrafterRecord {
  std::string run;  // the digest of the run's identity; empty in anyone else's drafter
  int64_t step = 0;
  std::optional<double> held_out_loss;
  std::optional<double> acceptance_length;
  DrafterSources sources;
  std::map<std::string, std::string> recipe;  // the run's identity

  // Empty where the weights have no record that can be read.
  static DrafterRecord read(const TensorFiles& weights);
  Metadata to_metadata() const;
};

}  // namespace draftsmith
