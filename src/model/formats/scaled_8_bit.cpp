// Reads FP8 or INT8 values with a scale for the tensor, for each row, for each group within a row, or for each block of
// 128 by 128 as in DeepSeek-V3 (DeepSeek-AI, 2024, arXiv:2412.19437).
#include <algorithm>
#include <format>

#include "model/formats/quantised_weight.h"

namespace draftsmith {
namespace {

std::vector<float> read_8_bit(const StoredTensor& tensor, int64_t first, int64_t count) {
  if (tensor.dtype != "I8") return read_floats(tensor, first, count);
  const std::vector<int8_t> integers = read_raw<int8_t>(tensor, first, count);
  return {integers.begin(), integers.end()};
}

// One scale covers a rectangle of the matrix.
struct ScaleGrid {
  int64_t height;
  int64_t width;
  bool has_blocks = false;
};

ScaleGrid grid_of(const StoredModule& module, const StoredTensor& scales) {
  const int64_t rows = module.rows();
  const int64_t cols = module.cols();
  const std::vector<int64_t>& shape = scales.shape;
  const std::vector<int64_t> blocks{ceil_div(rows, kScaleBlock), ceil_div(cols, kScaleBlock)};
  if (scales.dtype == "U8") refuse_stored(scales, "holds exponents, as in MXFP8, which is not supported");
  if (is_unquantised(scales)) {
    if (shape == blocks) return {kScaleBlock, kScaleBlock, true};
    if (std::ranges::count(shape, 1) == std::ssize(shape)) return {rows, cols};
    if (shape == std::vector{rows}) return {1, cols};
    if (shape.size() == 2 && shape[0] == rows) return {1, module.group_size(scales, shape[1])};
  }
  refuse_stored(scales, std::format("is {} {}, but must be BF16, F16 or F32, and one scale, or {} rows of them, or {}",
                                    scales.dtype, shape_text(shape), rows, shape_text(blocks)));
}

class Scaled8BitWeight final : public QuantisedWeight {
 public:
  Scaled8BitWeight(const StoredModule& module, const StoredTensor& values, const StoredTensor& scales)
      : QuantisedWeight(module),
        values_(values),
        scales_(scales),
        zero_points_(module.find("weight_zero_point")),
        grid_(grid_of(module, scales)) {
    if (zero_points_ != nullptr || module.quantisation().has_zero_points)
      module.beside(values, "weight_zero_point", values.dtype, scales.shape);
  }

  bool read_fp8_rows(int64_t first_row, std::span<std::byte> values, std::span<float> scales) const override {
    if (values_.dtype == "I8" || grid_.has_blocks || grid_.width != cols() || has_column_scales()) return false;
    const auto [stored, zero_points] = read_scales(first_row, std::ssize(scales));
    if (std::ranges::count(zero_points, 0) < std::ssize(zero_points)) return false;
    for (int64_t row = 0; row < std::ssize(scales); ++row) scales[row] = stored[grid_.height == 1 ? row : 0];
    values_.read(first_row * cols(), values);
    return true;
  }

 private:
  int64_t scales_per_row() const { return ceil_div(cols(), grid_.width); }

  // Returns the rows of scales, and of zero points, that cover these rows of the matrix.
  std::pair<std::vector<float>, std::vector<float>> read_scales(int64_t first, int64_t count) const {
    const int64_t begin = first / grid_.height * scales_per_row();
    const int64_t size = ceil_div(first + count, grid_.height) * scales_per_row() - begin;
    return {read_floats(scales_, begin, size),
            zero_points_ != nullptr ? read_8_bit(*zero_points_, begin, size) : std::vector<float>(size)};
  }

  void decode_rows(int64_t first, int64_t count, float* out) const override {
    const auto [scales, zero_points] = read_scales(first, count);
    const std::vector<float> values = read_8_bit(values_, first * cols(), count * cols());
    for (int64_t row = 0; row < count; ++row) {
      int64_t index = ((first + row) / grid_.height - first / grid_.height) * scales_per_row();
      for (int64_t col = 0; col < cols(); col += grid_.width, ++index) {
        for (int64_t at = row * cols() + col; at < row * cols() + std::min(cols(), col + grid_.width); ++at)
          out[at] = (values[at] - zero_points[index]) * scales[index];
      }
    }
  }

  const StoredTensor& values_;
  const StoredTensor& scales_;
  const StoredTensor* zero_points_;
  ScaleGrid grid_;
};

}  // namespace

std::unique_ptr<StoredWeight> open_scaled_8_bit(const StoredModule& module) {
  const StoredTensor* values = module.find_matrix("weight", name_of(DType::kFP8));
  if (values == nullptr) values = module.find_matrix("weight", "I8");
  if (values == nullptr) return nullptr;
  // Despite its name, weight_scale_inv multiplies the values too.
  const std::string_view scales =
      module.find("weight_scale_inv") != nullptr ||
              (module.find("weight_scale") == nullptr && module.quantisation().method == "fp8")
          ? "weight_scale_inv"
          : "weight_scale";
  module.refuse_all_but({"weight", scales, "weight_zero_point"});
  expect_stored_shape(*values, {module.rows(), module.cols()});
  return std::make_unique<Scaled8BitWeight>(module, *values, module.beside(*values, scales));
}

}  // namespace draftsmith
