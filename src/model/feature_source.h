#pragma once

#include "core/tensor.h"
#include "data/batch.h"

namespace draftsmith {

// All that training needs of the frozen target.
class FeatureSource {
 public:
  virtual ~FeatureSource() = default;

  // Fills [rows, taps · hidden] with the residual stream after each tapped layer.
  virtual void compute_features(const Batch& batch, const Tensor& features) = 0;
  // Both [vocabulary, hidden].
  virtual Tensor embedding() const = 0;
  virtual Tensor head() const = 0;
};

}  // namespace draftsmith
