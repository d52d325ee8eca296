#pragma once

#include <span>
#include <vector>

#include <map>
#include <string>
#include "data/batch.h"
#include "dist/communicator.h"
#include "features/feature_source.h"
#include "model/drafter/parameters.h"
#include "model/embedding_and_head.h"

namespace draftsmith {

struct Acceptance {
  struct Counts {
    int64_t committed_tokens = 0;
    int64_t verify_passes = 0;
  };

  int64_t committed_tokens = 0;
  int64_t verify_passes = 0;
  std::vector<int64_t> accepted_by_position;  // Entry i counts the verify passes that accepted draft token i.
  std::map<int32_t, Counts> by_source;
};

// Simulates greedy speculative decoding of each answer. A block commits its correct draft tokens and one more token,
// which anchors the next block. `correct_runs` gives, for each row, how many leading draft tokens of its block are
// correct.
Acceptance walk_answers(const Batch& batch, std::span<const int32_t> correct_runs);

// Measures the drafter on held-out samples, without noise, drafting at every position that can be an anchor.
class Validator {
 public:
  struct Result {
    double loss = 0;
    double acceptance_length = 0;
    std::vector<double> acceptance_by_position;
    std::map<std::string, double> acceptance_by_source;
  };

  // Validation needs no more memory than a training step with the same number of anchors per pass.
  Validator(FeatureSource& source, const EmbeddingAndHead& target, const DrafterParameters& drafter, Communicator& comm,
            int64_t anchors_per_pass, std::vector<std::string> source_names = {})
      : source_(source),
        target_(target),
        drafter_(drafter),
        comm_(comm),
        anchors_per_pass_(anchors_per_pass),
        source_names_(std::move(source_names)) {}

  // This call is collective. Each rank evaluates its own share of the batches.
  Result evaluate(std::span<const Batch> batches);

 private:
  void draft(const Batch& batch, std::span<const int32_t> anchors, const Tensor& features, const Tensor& loss,
             std::span<int32_t> correct_runs);

  FeatureSource& source_;
  EmbeddingAndHead target_;
  const DrafterParameters& drafter_;
  Communicator& comm_;
  int64_t anchors_per_pass_;
  std::vector<std::string> source_names_;
};

}  // namespace draftsmith
