#pragma once

#include <span>
#include <vector>

#include "data/batch.h"
#include "dist/group.h"
#include "model/drafter/parameters.h"
#include "model/feature_source.h"

namespace draftsmith {

struct Acceptance {
  int64_t committed_tokens = 0;
  int64_t verify_passes = 0;
  std::vector<int64_t> accepted_by_slot;  // the passes that accepted it, from the first drafted slot
};

// Follows each answer as greedy decoding would: a block commits its run of correct slots and one token more, and the
// next block starts there. `correct_runs` is by row.
Acceptance walk_answers(const Batch& batch, std::span<const int32_t> correct_runs);

// Measures the drafter on held-out samples, without noise, drafting at every position that can be an anchor.
class Evaluator {
 public:
  struct Result {
    double loss = 0;
    double acceptance_length = 0;
    std::vector<double> acceptance_by_slot;
  };

  // Needs no more memory than a training step with as many anchors in a pass does.
  Evaluator(FeatureSource& target, const DrafterParameters& drafter, Group& group, int64_t anchors_a_pass)
      : target_(target), drafter_(drafter), group_(group), anchors_a_pass_(anchors_a_pass) {}

  // Collective: each rank takes its own of the batches.
  Result evaluate(std::span<const Batch> batches);

 private:
  void draft(const Batch& batch, std::span<const int32_t> anchors, const Tensor& features, const Tensor& loss,
             std::span<int32_t> correct_runs);

  FeatureSource& target_;
  const DrafterParameters& drafter_;
  Group& group_;
  int64_t anchors_a_pass_;
};

}  // namespace draftsmith
