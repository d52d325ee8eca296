#include <numeric>

#include "model/drafter/weight_builder.h"

namespace draftsmith {

Tensor DrafterWeightBuilder::projections(std::initializer_list<std::string_view> modules, int64_t rows, int64_t cols) {
  const int64_t first = used_.matrices;
  for (const std::string_view module : modules) projection(module, rows, cols, deviation_);
  return weights_.matrices.col_range(first, used_.matrices - first).reshaped(std::ssize(modules) * rows, cols);
}

Tensor DrafterWeightBuilder::projection(std::string_view module, int64_t rows, int64_t cols, float deviation) {
  const Tensor values = matrix(std::string(module) + ".weight", rows, cols, deviation);
  weights_.table.back().is_projection = true;
  return values;
}

Tensor DrafterWeightBuilder::matrix(std::string_view tensor, int64_t rows, int64_t cols, float deviation) {
  const Tensor values = weights_.matrices.col_range(used_.matrices, rows * cols).reshaped(rows, cols);
  used_.matrices += values.size();
  weights_.table.push_back({.name = prefix_ + std::string(tensor),
                            .shape = {rows, cols},
                            .destination = values,
                            .random_deviation = deviation});
  return values;
}

Tensor DrafterWeightBuilder::small_tensor(std::string_view tensor, std::vector<int64_t> shape, float value) {
  const Tensor values =
      weights_.norms.col_range(used_.norms, std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  used_.norms += round_up(values.size(), 8);
  weights_.table.push_back({.name = prefix_ + std::string(tensor),
                            .shape = std::move(shape),
                            .destination = values,
                            .random_mean = value,
                            .random_deviation = 0});
  return values;
}

}  // namespace draftsmith
