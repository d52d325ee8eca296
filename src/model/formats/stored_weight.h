#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/safetensors.h"
#include "model/formats/quantisation.h"
#include "model/weight_table.h"

namespace draftsmith {

// A block scale covers this many rows and columns.
constexpr int64_t kScaleBlock = 128;

// Reads one of a checkpoint's weights, in whatever format it is stored. Several threads may read at once.
class StoredWeight {
 public:
  virtual ~StoredWeight() = default;

  // Decides the format from the weight's own tensors. Refuses one that is missing or has another shape. Reads no data.
  static std::unique_ptr<StoredWeight> open(const WeightPart& part, const TensorFiles& files,
                                            const std::filesystem::path& folder, const Quantisation& quantisation = {});

  // Writes `count` elements of `dtype` to `out`, after applying `edit` and then the part's own adjustments.
  void read(const WeightPart& part, int64_t first, int64_t count, DType dtype, std::byte* out,
            const WeightEdit& edit = {}) const;
  virtual std::vector<float> dequantise(int64_t first, int64_t count) const = 0;
  // If the weight is stored in FP8 with one scale for each row or for the whole tensor, copies one row to `values` for
  // each of `scales`, fills those, and returns true.
  virtual bool read_fp8_rows(int64_t /*first_row*/, std::span<std::byte> /*values*/,
                             std::span<float> /*scales*/) const {
    return false;
  }

 protected:
  // Returns the stored tensor if its bytes are the weight's values in `dtype`, and otherwise null.
  virtual const StoredTensor* stored_as(DType) const { return nullptr; }
};

// Returns whether the tensor is BF16, F16 or F32.
bool is_unquantised(const StoredTensor& tensor);
// Converts the values of such a tensor, or of an FP8 one, as they are stored, without any scale.
std::vector<float> read_floats(const StoredTensor& tensor, int64_t first, int64_t count);
bool hold_same_values(const StoredTensor& one, const StoredTensor& other);
std::string shape_text(const std::vector<int64_t>& shape);

}  // namespace draftsmith
