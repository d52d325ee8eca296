#pragma once

#include <memory>

#include "data/feature_shard.h"

namespace draftsmith {

// Reads each sample's features from a folder, whichever program wrote it.
class FeatureFiles {
 public:
  virtual ~FeatureFiles() = default;

  // Checks that the folder has the features of every one of `all`, the token cache's samples, which must outlive the
  // result. Throws UserError if it does not.
  static std::unique_ptr<FeatureFiles> open(const std::filesystem::path& folder, const FeatureManifest& manifest,
                                            std::span<const SampleView> all);

  // Many threads may call this at once.
  virtual void read(int64_t sample_number, const FeatureBytes& out) const = 0;
};

}  // namespace draftsmith
