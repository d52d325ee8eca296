#include "model/layers/weight_builder.h"

namespace draftsmith {
namespace {

int64_t total_of(const std::vector<WeightBuilder::Rows>& parts) {
  int64_t total = 0;
  for (const WeightBuilder::Rows& part : parts) total += part.count;
  return total;
}

}  // namespace

int64_t FusedProjection::width() const {
  int64_t rows = 0;
  for (const ops::Weight& weight : weights) rows += weight.rows;
  return rows;
}

ops::Weight WeightBuilder::projection(const std::string& tensor, int64_t rows, int64_t cols) {
  return stacked({tensor}, rows, cols);
}

ops::Weight WeightBuilder::stacked(const std::vector<std::string>& tensors, int64_t rows, int64_t cols) {
  const ops::WeightFormat& format = settings_.formats(prefix_ + tensors.front());
  const ops::Weight weight = format.alloc(format, memory_, std::ssize(tensors) * rows, cols);
  for (int64_t i = 0; i < std::ssize(tensors); ++i)
    table_.push_back(WeightPart::of(prefix_ + tensors[i], {rows, cols}, weight.row_range(i * rows, rows)));
  return weight;
}

FusedProjection WeightBuilder::allocate_fused(const std::vector<Rows>& parts) {
  FusedProjection fused;
  for (size_t next = 0; next < parts.size();) {
    const ops::WeightFormat& format = settings_.formats(prefix_ + parts[next].tensor);
    int64_t rows = 0;
    while (next < parts.size() && &settings_.formats(prefix_ + parts[next].tensor) == &format)
      rows += parts[next++].count;
    fused.weights.push_back(format.alloc(format, memory_, rows, hidden()));
  }
  return fused;
}

void WeightBuilder::place(const Rows& stored, int64_t first_stored, const FusedProjection& into, int64_t first,
                          int64_t count) {
  auto weight = into.weights.begin();
  for (; first >= weight->rows; ++weight) first -= weight->rows;
  table_.push_back(WeightPart::of(prefix_ + stored.tensor, {stored.count, hidden()}, weight->row_range(first, count)));
  table_.back().first_element = first_stored * hidden();
}

FusedProjection WeightBuilder::fused(const std::vector<Rows>& parts) {
  FusedProjection whole = allocate_fused(parts);
  for (int64_t first = 0; const Rows& part : parts) {
    place(part, 0, whole, first, part.count);
    first += part.count;
  }
  return whole;
}

Tensor WeightBuilder::biases(const std::vector<Rows>& parts) {
  const Tensor whole = memory_.alloc(settings_.activations, 1, total_of(parts));
  for (int64_t first = 0; const Rows& part : parts) {
    table_.push_back({prefix_ + part.tensor, {part.count}, whole.col_range(first, part.count)});
    first += part.count;
  }
  return whole;
}

Tensor WeightBuilder::unquantised(const std::vector<Rows>& parts) {
  const Tensor whole = memory_.alloc(settings_.activations, total_of(parts), hidden());
  for (int64_t first = 0; const Rows& part : parts) {
    table_.push_back({prefix_ + part.tensor, {part.count, hidden()}, whole.row_range(first, part.count)});
    first += part.count;
  }
  return whole;
}

Tensor WeightBuilder::norm(const std::string& module, int64_t size, float factor) {
  const Tensor weight = parameter(module + ".weight", {size}, 1, 0.1F);
  table_.back().added = settings_.norm_offset;
  table_.back().factor = factor;
  return weight;
}

Tensor WeightBuilder::parameter(const std::string& tensor, std::vector<int64_t> shape, float random_mean,
                                float random_deviation) {
  const Tensor values = memory_.alloc(DType::kF32, shape.size() == 1 ? 1 : shape.front(), shape.back());
  table_.push_back({.name = prefix_ + tensor,
                    .shape = std::move(shape),
                    .destination = values,
                    .random_mean = random_mean,
                    .random_deviation = random_deviation});
  return values;
}

}  // namespace draftsmith
