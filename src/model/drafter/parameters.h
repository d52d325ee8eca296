#pragma once

#include "model/drafter/sharding.h"
#include "model/precision.h"

namespace draftsmith {

// The weights that a drafter's passes use, and this rank's share of their FP32 masters.
class DrafterParameters {
 public:
  DrafterParameters(Device& device, DrafterConfig config, const Precision& precision, int rank = 0, int ranks = 1);

  void randomise(uint64_t seed);
  void load(const std::filesystem::path& folder, Log& log);
  // Leaves the tensors that the files lack as they are.
  void load_part(const TensorFiles& files, Log& log);
  // `prefix` starts every stored name.
  void load(const TensorFiles& files, const std::filesystem::path& folder, std::string_view prefix, Log& log);

  Device& device() const { return device_; }
  const DrafterConfig& config() const { return config_; }
  const Sharding& sharding() const { return sharding_; }
  // The matrices in the activations' type, the norms in F32.
  const DrafterWeights& working() const { return working_; }
  // Of a bucket that this rank owns. Working weights in F32 are their own masters.
  Tensor master(const Sharding::Bucket& bucket) const;
  WeightTable masters() const;
  bool trains_in_fp8() const { return trains_in_fp8_; }

 private:
  Device& device_;
  DrafterConfig config_;
  Sharding sharding_;
  bool trains_in_fp8_;
  Memory matrix_memory_;
  Memory norm_memory_;
  Memory master_memory_;
  DrafterWeights working_;
  Tensor master_share_;
};

}  // namespace draftsmith
