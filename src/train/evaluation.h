#pragma once

#include <span>
#include <vector>

#include "data/batch_plan.h"
#include "model/drafter/parameters.h"
#include "model/feature_source.h"

namespace draftsmith {

struct Acceptance {
  int64_t committed_tokens = 0;
  int64_t verify_passes = 0;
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
  };

  // Needs no more memory than a training step within bounds() does.
  Evaluator(FeatureSource& target, const DrafterParameters& drafter, std::span<const Sample> samples,
            const BatchBounds& training);

  bool empty() const { return batches_.empty(); }
  const BatchBounds& bounds() const { return bounds_; }
  Result evaluate();

 private:
  void draft(const Batch& batch, std::span<const int32_t> anchors, const Tensor& features, const Tensor& loss,
             std::span<int32_t> correct_runs);

  FeatureSource& target_;
  const DrafterParameters& drafter_;
  std::vector<Batch> batches_;
  BatchBounds bounds_;
};

}  // namespace draftsmith
