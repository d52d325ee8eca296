#pragma once

#include "model/drafter/weights.h"
#include "model/precision.h"

namespace draftsmith {

// A drafter's FP32 masters, and the weights that its passes use.
class DrafterParameters {
 public:
  DrafterParameters(Device& device, DrafterConfig config, const Precision& precision);

  void randomise(uint64_t seed);
  void load(const std::filesystem::path& folder, Log& log);

  Device& device() const { return device_; }
  const DrafterConfig& config() const { return config_; }
  const DrafterWeights& masters() const { return masters_; }
  // The matrices in the activations' type; the norms are the masters themselves.
  const DrafterWeights& working() const { return working_; }
  bool trains_in_fp8() const { return trains_in_fp8_; }
  bool has_rounded_copy() const { return rounded_memory_ != nullptr; }

 private:
  Device& device_;
  DrafterConfig config_;
  bool trains_in_fp8_;
  Memory master_memory_;
  Memory rounded_memory_;
  DrafterWeights masters_;
  DrafterWeights working_;
};

}  // namespace draftsmith
