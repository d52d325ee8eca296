// Reads compressed-tensors' pack-quantized format: 4-bit or 8-bit integers, packed along the rows into 32-bit words.
#include <algorithm>

#include "model/formats/coded_weight.h"

namespace draftsmith {
namespace {

class PackedIntegerWeight final : public CodedWeight {
 public:
  PackedIntegerWeight(const StoredModule& module, const StoredTensor& words, int64_t bits, int64_t groups)
      : CodedWeight(module, bits == 8 ? Kind::kInt8 : Kind::kInt4, groups),
        words_(words),
        scales_(module.beside(words, "weight_scale", "", {module.rows(), groups})),
        zero_points_(module.find("weight_zero_point")),
        groups_(module, scales_, groups, "weight_g_idx") {
    expect_stored_shape(words, {module.rows(), module.cols() * bits / 32});
    if (zero_points_ != nullptr || module.quantisation().has_zero_points)
      module.beside(words, "weight_zero_point", "I32", {ceil_div(module.rows() * bits, 32), groups});
  }

 private:
  // The zero points are packed down the columns. Without them, the values are symmetric about the middle of their
  // range.
  void read_zero_points(int64_t first, const ops::CodedRows& to) const {
    std::fill_n(to.group_bytes, to.rows * to.groups, to.bits() == 4 ? 8 : 128);
    if (zero_points_ == nullptr) return;
    const int64_t per_word = 32 / to.bits();
    const int64_t first_word = first / per_word;
    const auto words = read_raw<uint32_t>(*zero_points_, first_word * to.groups,
                                          (ceil_div(first + to.rows, per_word) - first_word) * to.groups);
    for (int64_t row = first; row < first + to.rows; ++row) {
      for (int64_t group = 0; group < to.groups; ++group)
        to.group_bytes[(row - first) * to.groups + group] =
            field_of(words[(row / per_word - first_word) * to.groups + group], row % per_word, to.bits());
    }
  }

  void read_codes(int64_t first, const ops::CodedRows& to) const override {
    read_by_row(words_, first, to);
    read_zero_points(first, to);
    std::ranges::copy(read_floats(scales_, first * to.groups, to.rows * to.groups), to.scales);
  }
  std::vector<int32_t> column_groups() const override { return groups_.read(); }

  const StoredTensor& words_;
  const StoredTensor& scales_;
  const StoredTensor* zero_points_;
  ColumnGroups groups_;
};

}  // namespace

std::unique_ptr<StoredWeight> open_packed_integers(const StoredModule& module) {
  const StoredTensor* words = module.find_matrix("weight_packed", "I32");
  if (words == nullptr) return nullptr;
  module.refuse_all_but({"weight_packed", "weight_scale", "weight_zero_point", "weight_g_idx"});
  const std::vector<int64_t>& scales = module.beside(*words, "weight_scale").shape;
  return std::make_unique<PackedIntegerWeight>(module, *words, words->shape[1] * 4 == module.cols() ? 8 : 4,
                                               scales.size() == 2 ? scales[1] : 1);
}

}  // namespace draftsmith
