#pragma once

#include "model/drafter/sharding.h"
#include "model/precision.h"

namespace draftsmith {

// Holds a drafter's working weights, which the passes use, and this rank's shard of the FP32 master weights.
class DrafterParameters {
 public:
  // With `is_state_on_host`, the master weights and the optimiser's moments are in the host's memory.
  DrafterParameters(Device& device, DrafterConfig config, const Precision& precision, int rank = 0, int ranks = 1,
                    bool is_state_on_host = false);

  void randomise(uint64_t seed);
  void load(const std::filesystem::path& folder, Log& log);
  // Loads the tensors that the files hold, and leaves the others unchanged.
  void load_part(const TensorFiles& files, Log& log);
  // `prefix` starts every stored name.
  void load(const TensorFiles& files, const std::filesystem::path& folder, std::string_view prefix, Log& log);

  Device& device() const { return device_; }
  const DrafterConfig& config() const { return config_; }
  const Sharding& sharding() const { return sharding_; }
  // Returns the working weights. The matrices have the activations' type, and the norm weights are F32.
  const DrafterWeights& working() const { return working_; }
  // Returns the master weights of a bucket that this rank owns. F32 working weights are their own master weights.
  Tensor master(const Sharding::Bucket& bucket) const;
  WeightTable masters() const;
  bool trains_in_fp8() const { return trains_in_fp8_; }
  bool is_state_on_host() const { return is_state_on_host_; }

 private:
  Device& device_;
  DrafterConfig config_;
  Sharding sharding_;
  bool trains_in_fp8_;
  bool is_state_on_host_;
  Memory matrix_memory_;
  Memory norm_memory_;
  Memory master_memory_;
  DrafterWeights working_;
  Tensor master_share_;
};

}  // namespace draftsmith
