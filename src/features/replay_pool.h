#pragma once

#include <map>
#include "features/feature_source.h"
#include "ops/device.h"

namespace draftsmith {

// Keeps the features of batches that will be replayed. A batch that it does not hold, as after a resume or when it is
// full, goes through the target again and gets the same features. So the pool's size changes only the speed.
class ReplayPool final : public FeatureSource {
 public:
  struct Size {
    int64_t rows = 0;
    bool on_host = false;  // A GPU's kernels read and write pinned host memory directly.
  };

  ReplayPool(Device& device, FeatureSource& target, DType dtype, const Size& size);

  void expect(std::span<const Batch* const> batches) override;
  void compute_features(const Batch& batch, const Tensor& features) override;
  int64_t feature_width() const override { return target_.feature_width(); }

  // Returns the replayed tokens that the pool did not hold.
  int64_t missed_tokens() const { return missed_tokens_; }

 private:
  Device& device_;
  FeatureSource& target_;
  Memory memory_;
  Tensor rows_;
  std::vector<int32_t> free_rows_;
  std::map<std::pair<int64_t, int64_t>, std::vector<int32_t>> held_;  // each batch's rows, by its id
  int64_t missed_tokens_ = 0;
};

}  // namespace draftsmith
