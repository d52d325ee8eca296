#pragma once

#include <cstdint>
#include <filesystem>

#include "model/weight_table.h"

namespace draftsmith {

// A checkpoint's tensor in any of the types that models are published in: BF16, F16, F32, or FP8 with a scale for each
// block of 128 by 128.
class StoredWeight {
 public:
  // Refuses a tensor that is missing, or has another shape or type. Reads no data.
  StoredWeight(const WeightPart& part, const TensorFiles& files, const std::filesystem::path& folder);

  // Leaves `count` elements of `dtype` in `out`, which must have room for as many floats.
  void read(int64_t first, int64_t count, float added, DType dtype, std::byte* out, const WeightEdit& edit = {}) const;

 private:
  void apply_scales(int64_t first, std::span<float> values) const;

  const StoredTensor* values_;
  const StoredTensor* scales_ = nullptr;
};

// Of a tensor in BF16, F16 or F32.
std::vector<float> read_floats(const StoredTensor& tensor, int64_t first, int64_t count);
std::string shape_text(const std::vector<int64_t>& shape);

}  // namespace draftsmith
