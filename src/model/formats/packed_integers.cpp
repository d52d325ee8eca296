// Reads compressed-tensors' pack-quantized format: 4-bit or 8-bit integers, packed along the rows into 32-bit words.
#include "model/formats/quantised_weight.h"

namespace draftsmith {
namespace {

class PackedIntegerWeight final : public QuantisedWeight {
 public:
  PackedIntegerWeight(const StoredModule& module, const StoredTensor& words, int64_t bits, int64_t groups)
      : QuantisedWeight(module),
        bits_(bits),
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
  std::vector<int32_t> read_zero_points(int64_t first, int64_t count) const {
    const int64_t per_word = 32 / bits_;
    const int64_t groups = groups_.count();
    std::vector<int32_t> zero_points(count * groups, bits_ == 4 ? 8 : 128);
    if (zero_points_ == nullptr) return zero_points;
    const int64_t first_word = first / per_word;
    const auto words = read_raw<uint32_t>(*zero_points_, first_word * groups,
                                          (ceil_div(first + count, per_word) - first_word) * groups);
    for (int64_t row = first; row < first + count; ++row) {
      for (int64_t group = 0; group < groups; ++group)
        zero_points[(row - first) * groups + group] =
            field_of(words[(row / per_word - first_word) * groups + group], row % per_word, bits_);
    }
    return zero_points;
  }

  void decode_rows(int64_t first, int64_t count, float* out) const override {
    const int64_t width = words_.shape[1];
    const auto words = read_raw<uint32_t>(words_, first * width, count * width);
    const std::vector<float> scales = read_floats(scales_, first * groups_.count(), count * groups_.count());
    const std::vector<int32_t> zero_points = read_zero_points(first, count);
    const std::vector<int32_t> group_of = groups_.read();
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t col = 0; const uint32_t word : std::span(words).subspan(row * width, width)) {
        for (int64_t field = 0; field * bits_ < 32; ++field) {
          const int64_t group = row * groups_.count() + group_of[col++];
          *out++ = static_cast<float>(field_of(word, field, bits_) - zero_points[group]) * scales[group];
        }
      }
    }
  }

  int64_t bits_;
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
