#pragma once

#include "dist/communicator.h"
#include "model/drafter/parameters.h"

namespace draftsmith {

struct OptimizerSettings {
  float weight_decay = 0;  // applies to matrices only
  float max_gradient_norm = 1;
  bool muon = false;  // Muon updates only the projections, and AdamW updates the rest.

  bool has_variance(const Sharding::Bucket& bucket) const { return !muon || bucket.projection_rows == 0; }
  // Returns the number of second-moment elements on the rank that has the most.
  int64_t variance_size(const Sharding& sharding) const;
};

// Holds the gradients, and updates the FP32 master weights by AdamW (Loshchilov and Hutter, 2017, arXiv:1711.05101) or
// Muon. Each bucket's gradient is reduced to the rank that owns it, which updates it and broadcasts the new weights.
class Optimizer {
 public:
  Optimizer(const DrafterParameters& parameters, Communicator& comm, const OptimizerSettings& settings);

  // With several ranks, only the buckets that this rank owns hold the sum over all ranks.
  const DrafterWeights& gradients() const { return gradients_; }
  void clear_gradients(bool matrices_too);
  // Starts reducing the gradients of this matrix and of all the matrices after it.
  void start_reduce_from(const Tensor& gradient);
  // Finishes reducing all gradients, and adds the squared norm of this rank's buckets to `squared_norm`.
  void finish_reduces(const Tensor& squared_norm);

  // Updates this rank's buckets and starts the broadcasts. Call await_weights() before using the new weights.
  void apply(float learning_rate, float squared_norm);
  // Runs the update in a dry run, to measure its memory. No weight changes.
  void dry_run_update() const { update_own(0, 0, 1); }
  void await_weights() { await_transfers(); }

  int64_t updates() const { return updates_; }
  // Returns this rank's master weights and moments, under their names in a checkpoint.
  WeightTable state() const;
  void load(const TensorFiles& files, const std::filesystem::path& folder, int64_t updates, Log& log);
  static constexpr std::string_view kMasterPrefix = "master.";

 private:
  void update_own(float learning_rate, float squared_norm, int64_t update) const;
  Tensor variance_of(const Sharding::Bucket& bucket) const;
  WeightTable moments() const;
  void start_next_reduce();
  void await_transfers();

  const DrafterParameters& parameters_;
  const Sharding& sharding_;
  Communicator& comm_;
  OptimizerSettings settings_;
  Memory gradient_memory_;
  Memory moment_memory_;
  Tensor gradient_vector_;
  DrafterWeights gradients_;
  Tensor means_;
  Tensor variances_;
  int64_t updates_ = 0;
  size_t reduces_started_ = 0;
  std::vector<std::unique_ptr<Transfer>> transfers_;
};

}  // namespace draftsmith
