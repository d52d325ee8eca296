// Reads GPTQ (Frantar et al., 2022, arXiv:2210.17323), whose tensors are all transposed: 4-bit or 8-bit integers,
// packed along the inputs. AutoRound (Cheng et al., 2023, arXiv:2309.05516) writes this layout or AWQ's.
#include <cstring>
#include <format>

#include "core/error.h"
#include "model/formats/coded_weight.h"

namespace draftsmith {
namespace {

class GptqWeight final : public CodedWeight {
 public:
  GptqWeight(const StoredModule& module, const StoredTensor& words, int64_t bits, int64_t groups)
      : CodedWeight(module, bits == 8 ? Kind::kInt8 : Kind::kInt4, groups),
        zero_point_offset_(module.quantisation().zero_point_offset),
        words_(words),
        scales_(module.beside(words, "scales", "", {groups, module.rows()})),
        zero_points_(module.beside(words, "qzeros", "I32", {groups, ceil_div(module.rows() * bits, 32)})),
        groups_(module, scales_, groups, "g_idx") {
    expect_stored_shape(words, {module.cols() * bits / 32, module.rows()});
  }

 private:
  void read_codes(int64_t first, const ops::CodedRows& to) const override {
    const int64_t per_word = 32 / to.bits();
    const int64_t width = ceil_div(first + to.rows, per_word) - first / per_word;
    const std::vector<uint32_t> words = read_word_columns(words_, first, to.rows);
    const std::vector<uint32_t> zero_words = read_word_columns(zero_points_, first / per_word, width);
    for (int64_t row = 0; row < to.rows; ++row) {
      const auto [word, field] = std::div(first % per_word + row, per_word);
      // A zero point of 0 is stored as all ones, and adding the offset wraps it round, as in GPTQModel.
      for (int64_t group = 0; group < to.groups; ++group) {
        to.group_bytes[row * to.groups + group] =
            field_of(field_of(zero_words[group * width + word], field, to.bits()) + zero_point_offset_, 0, to.bits());
      }
      for (int64_t packed = 0; packed < words_.shape[0]; ++packed)
        std::memcpy(to.codes + 4 * (row * words_.shape[0] + packed), &words[packed * to.rows + row], 4);
    }
    read_transposed_scales(scales_, first, to);
  }
  std::vector<int32_t> column_groups() const override { return groups_.read(); }

  int32_t zero_point_offset_;
  const StoredTensor& words_;
  const StoredTensor& scales_;
  const StoredTensor& zero_points_;
  ColumnGroups groups_;
};

}  // namespace

std::unique_ptr<StoredWeight> open_gptq(const StoredModule& module) {
  const StoredTensor* words = module.find_matrix("qweight", "I32");
  if (words == nullptr) return nullptr;
  if (module.quantisation().method.empty()) {
    throw UserError(words->file.string(),
                    std::format("tensor {} is GPTQ's, but no quantization_config says which of its two formats it has",
                                words->name),
                    "restore the config.json or quantize_config.json that was saved with these weights");
  }
  module.refuse_all_but({"qweight", "qzeros", "scales", "g_idx"});
  const std::vector<int64_t>& scales = module.beside(*words, "scales").shape;
  return std::make_unique<GptqWeight>(module, *words, words->shape[0] * 4 == module.cols() ? 8 : 4,
                                      scales.empty() ? 1 : scales[0]);
}

}  // namespace draftsmith
