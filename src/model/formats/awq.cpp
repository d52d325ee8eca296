// Reads the GEMM layout of AWQ (Lin et al., 2023, arXiv:2306.00978), whose tensors are all transposed: 4-bit integers,
// packed along the outputs.
#include "model/formats/coded_weight.h"

namespace draftsmith {
namespace {

// A word holds eight outputs in the order 0, 2, 4, 6, 1, 3, 5, 7.
int32_t awq_field(uint32_t word, int64_t output) { return field_of(word, output % 8 / 2 + output % 2 * 4, 4); }

class AwqWeight final : public CodedWeight {
 public:
  AwqWeight(const StoredModule& module, const StoredTensor& words, int64_t groups)
      : CodedWeight(module, Kind::kInt4, groups),
        words_(words),
        scales_(module.beside(words, "scales", "", {groups, module.rows()})),
        zero_points_(module.beside(words, "qzeros", "I32", {groups, module.rows() / 8})),
        groups_(module, scales_, groups) {}

 private:
  void read_codes(int64_t first, const ops::CodedRows& to) const override {
    const int64_t width = ceil_div(first + to.rows, 8) - first / 8;
    const std::vector<uint32_t> words = read_word_columns(words_, first / 8, width);
    const std::vector<uint32_t> zero_points = read_word_columns(zero_points_, first / 8, width);
    for (int64_t row = 0, index = 0; row < to.rows; ++row) {
      const auto field = [&](const std::vector<uint32_t>& from, int64_t at) {
        return awq_field(from[at * width + (first % 8 + row) / 8], first + row);
      };
      for (int64_t group = 0; group < to.groups; ++group)
        to.group_bytes[row * to.groups + group] = field(zero_points, group);
      for (int64_t col = 0; col < to.cols; ++col, ++index)
        to.codes[index / 2] = index % 2 == 0 ? field(words, col) : to.codes[index / 2] + 16 * field(words, col);
    }
    read_transposed_scales(scales_, first, to);
  }
  std::vector<int32_t> column_groups() const override { return groups_.read(); }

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
