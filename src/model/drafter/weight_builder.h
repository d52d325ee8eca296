#pragma once

#include <string>

#include "model/drafter/weights.h"

namespace draftsmith {

// Cuts named tensors out of a drafter's two flat vectors, and records them in its table. The order of the calls decides
// which values a new drafter draws, and in which order the backward pass must finish their gradients.
class DrafterWeightBuilder {
 public:
  DrafterWeightBuilder(DrafterWeights& weights, float deviation) : weights_(weights), deviation_(deviation) {}

  // Sets the prefix of the tensor names that follow.
  void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }

  // Returns the modules' weights, each [rows, cols], one below the other.
  Tensor projections(std::initializer_list<std::string_view> modules, int64_t rows, int64_t cols);
  Tensor projection(std::string_view module, int64_t rows, int64_t cols, float deviation);
  // Returns a matrix that AdamW updates under any optimiser, such as one with a row for each token.
  Tensor matrix(std::string_view tensor, int64_t rows, int64_t cols, float deviation);
  Tensor norm(std::string_view module, int64_t size) {
    return small_tensor(std::string(module) + ".weight", {size}, 1);
  }
  // Returns a tensor that stays in F32, as one row. A new drafter fills it with `value`. The row is padded to a
  // multiple of 8 with values that are not stored, and whose gradient must be zero.
  Tensor small_tensor(std::string_view tensor, std::vector<int64_t> shape, float value);

  const DrafterWeights::Sizes& used() const { return used_; }

 private:
  DrafterWeights& weights_;
  float deviation_;
  std::string prefix_;
  DrafterWeights::Sizes used_;
};

}  // namespace draftsmith
