#include "model/formats/coded_weight.h"

#include <algorithm>

namespace draftsmith {

ops::CodedRows CodedWeight::allocate(int64_t rows, Arena& memory) const {
  const auto bytes = [&](int64_t count) { return memory.alloc(DType::kI32, 1, ceil_div(count, 4)).row<uint8_t>(); };
  const auto floats = [&](int64_t count) { return memory.alloc(DType::kF32, 1, count).row<float>(); };
  ops::CodedRows matrix{kind_, rows, cols(), groups_};
  matrix.codes = bytes(ceil_div(rows * cols() * matrix.bits(), 8));
  matrix.group_of = memory.alloc(DType::kI32, 1, cols()).row<int32_t>();
  matrix.group_bytes = bytes(rows * groups_);
  matrix.scales = floats(kind_ == Kind::kFloat4 ? ops::CodedRows::kFloatScales : rows * groups_);
  if (has_column_scales()) matrix.column_scales = floats(cols());
  return matrix;
}

void CodedWeight::read_rows(int64_t first, const ops::CodedRows& to) const {
  read_codes(first, to);
  std::ranges::copy(column_groups(), to.group_of);
  if (has_column_scales()) std::ranges::copy(column_scales(), to.column_scales);
}

std::vector<int32_t> CodedWeight::column_groups() const {
  std::vector<int32_t> groups(cols());
  for (int64_t col = 0; col < cols(); ++col) groups[col] = static_cast<int32_t>(col * groups_ / cols());
  return groups;
}

void CodedWeight::read_by_row(const StoredTensor& codes, int64_t first, const ops::CodedRows& to) {
  const int64_t row_bytes = to.cols * to.bits() / 8;
  codes.read(first * row_bytes, std::as_writable_bytes(std::span(to.codes, to.rows * row_bytes)));
}

void CodedWeight::read_transposed_scales(const StoredTensor& scales, int64_t first, const ops::CodedRows& to) {
  for (int64_t group = 0; group < to.groups; ++group) {
    for (int64_t row = 0; const float scale : read_floats(scales, group * scales.shape[1] + first, to.rows))
      to.scales[row++ * to.groups + group] = scale;
  }
}

void CodedWeight::decode_rows(int64_t first, int64_t count, float* out) const {
  Arena counted = Arena::counting();
  allocate(count, counted);
  std::vector<std::byte> bytes(counted.peak());
  Arena memory(bytes.data(), counted.peak());
  ops::CodedRows matrix = allocate(count, memory);
  read_rows(first, matrix);
  // The caller applies the columns' scales, for every format.
  matrix.column_scales = nullptr;
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t col = 0; col < matrix.cols; ++col) *out++ = matrix.value(row, col);
  }
}

}  // namespace draftsmith
