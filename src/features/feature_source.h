#pragma once

#include "core/tensor.h"
#include "data/batch.h"

namespace draftsmith {

// Gives training the target's hidden states, wherever they come from.
class FeatureSource {
 public:
  virtual ~FeatureSource() = default;

  // Says which batches come next, in order, so that a source can compute several at once.
  virtual void expect(std::span<const Batch* const> /*batches*/) {}
  // Fills `features`, [rows, feature_width()], with the states that the run's FeatureSpec names.
  virtual void compute_features(const Batch& batch, const Tensor& features) = 0;
  virtual int64_t feature_width() const = 0;
};

}  // namespace draftsmith
