// Reads GPTQ (Frantar et al., 2022, arXiv:2210.17323), whose tensors are all transposed: 4-bit or 8-bit integers,
// packed along the inputs. AutoRound (Cheng et al., 2023, arXiv:2309.05516) writes this layout or AWQ's.
#include <format>

#include "core/error.h"
#include "model/formats/quantised_weight.h"

namespace draftsmith {
namespace {

class GptqWeight final : public QuantisedWeight {
 public:
  GptqWeight(const StoredModule& module, const StoredTensor& words, int64_t bits, int64_t groups)
      : QuantisedWeight(module),
        bits_(bits),
        zero_point_offset_(module.quantisation().zero_point_offset),
        words_(words),
        scales_(module.beside(words, "scales", "", {groups, module.rows()})),
        zero_points_(module.beside(words, "qzeros", "I32", {groups, ceil_div(module.rows() * bits, 32)})),
        groups_(module, scales_, groups, "g_idx") {
    expect_stored_shape(words, {module.cols() * bits / 32, module.rows()});
  }

 private:
  void decode_rows(int64_t first, int64_t count, float* out) const override {
    const int64_t per_word = 32 / bits_;
    const int64_t width = ceil_div(first + count, per_word) - first / per_word;
    const std::vector<uint32_t> words = read_word_columns(words_, first, count);
    const std::vector<uint32_t> zero_words = read_word_columns(zero_points_, first / per_word, width);
    const std::vector<float> scales = read_float_columns(scales_, first, count);
    const std::vector<int32_t> group_of = groups_.read();
    std::vector<int32_t> zero_points(groups_.count());
    for (int64_t row = 0; row < count; ++row) {
      const auto [word, field] = std::div(first % per_word + row, per_word);
      // A zero point of 0 is stored as all ones, and adding the offset wraps it round, as in GPTQModel.
      for (int64_t group = 0; group < groups_.count(); ++group)
        zero_points[group] =
            field_of(field_of(zero_words[group * width + word], field, bits_) + zero_point_offset_, 0, bits_);
      for (int64_t packed = 0; packed < words_.shape[0]; ++packed) {
        for (int64_t i = 0; i < per_word; ++i) {
          const int64_t group = group_of[packed * per_word + i];
          *out++ = static_cast<float>(field_of(words[packed * count + row], i, bits_) - zero_points[group]) *
                   scales[group * count + row];
        }
      }
    }
  }

  int64_t bits_;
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
