// Reads the GEMM layout of AWQ (Lin et al., 2023, arXiv:2306.00978), whose tensors are all transposed: 4-bit integers,
// packed along the outputs.
#include "model/formats/quantised_weight.h"

namespace draftsmith {
namespace {

// A word holds eight outputs in the order 0, 2, 4, 6, 1, 3, 5, 7.
int32_t awq_field(uint32_t word, int64_t output) { return field_of(word, output % 8 / 2 + output % 2 * 4, 4); }

class AwqWeight final : public QuantisedWeight {
 public:
  AwqWeight(const StoredModule& module, const StoredTensor& words, int64_t groups)
      : QuantisedWeight(module),
        words_(words),
        scales_(module.beside(words, "scales", "", {groups, module.rows()})),
        zero_points_(module.beside(words, "qzeros", "I32", {groups, module.rows() / 8})),
        groups_(module, scales_, groups) {}

 private:
  void decode_rows(int64_t first, int64_t count, float* out) const override {
    const int64_t width = ceil_div(first + count, 8) - first / 8;
    const std::vector<uint32_t> words = read_word_columns(words_, first / 8, width);
    const std::vector<uint32_t> zero_points = read_word_columns(zero_points_, first / 8, width);
    const std::vector<float> scales = read_float_columns(scales_, first, count);
    const std::vector<int32_t> group_of = groups_.read();
    for (int64_t row = first; row < first + count; ++row) {
      const int64_t word = row / 8 - first / 8;
      for (int64_t col = 0; col < cols(); ++col) {
        const int64_t group = group_of[col];
        const int32_t value =
            awq_field(words[col * width + word], row) - awq_field(zero_points[group * width + word], row);
        *out++ = static_cast<float>(value) * scales[group * count + row - first];
      }
    }
  }

  const StoredTensor& words_;
  const StoredTensor& scales_;
  const StoredTensor& zero_points_;
  ColumnGroups groups_;
};

}  // namespace

std::unique_ptr<StoredWeight> open_awq(const StoredModule& module) {
  const StoredTensor* words = module.find_matrix("qweight", "I32");
  if (words == nullptr || words->shape[0] != module.cols() || words->shape[1] * 8 != module.rows()) return nullptr;
  module.refuse_all_but({"qweight", "qzeros", "scales"});
  const std::vector<int64_t>& scales = module.beside(*words, "scales").shape;
  return std::make_unique<AwqWeight>(module, *words, scales.empty() ? 1 : scales[0]);
}

}  // namespace draftsmith
