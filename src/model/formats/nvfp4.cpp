// Reads NVFP4 (NVIDIA, 2025, arXiv:2509.25149): E2M1 values, an FP8 scale for each 16, and a scale for the tensor.
#include "model/formats/quantised_weight.h"

namespace draftsmith {
namespace {

constexpr int64_t kNvfp4Group = 16;

class Nvfp4Weight final : public QuantisedWeight {
 public:
  Nvfp4Weight(const StoredModule& module, const StoredTensor& bytes, std::string_view global_name, bool divides)
      : QuantisedWeight(module),
        bytes_(bytes),
        scales_(
            module.beside(bytes, "weight_scale", name_of(DType::kFP8), {module.rows(), module.cols() / kNvfp4Group})),
        global_scale_(module.beside(bytes, global_name, "", {1})),
        divides_(divides) {
    expect_stored_shape(bytes, {module.rows(), module.cols() / 2});
  }

 private:
  void decode_rows(int64_t first, int64_t count, float* out) const override {
    const float global = read_floats(global_scale_, 0, 1)[0];
    std::vector<float> scales = read_floats(scales_, first * cols() / kNvfp4Group, count * cols() / kNvfp4Group);
    for (float& scale : scales) scale = divides_ ? scale / global : scale * global;
    decode_e2m1(read_raw<uint8_t>(bytes_, first * cols() / 2, count * cols() / 2), scales, kNvfp4Group, out);
  }

  const StoredTensor& bytes_;
  const StoredTensor& scales_;
  const StoredTensor& global_scale_;
  bool divides_;
};

}  // namespace

// ModelOpt multiplies by its global scale, whereas compressed-tensors divides by its own.
std::unique_ptr<StoredWeight> open_nvfp4(const StoredModule& module) {
  if (module.cols() % kNvfp4Group != 0) return nullptr;
  if (const StoredTensor* bytes = module.find_matrix("weight", "U8")) {
    module.refuse_all_but({"weight", "weight_scale", "weight_scale_2"});
    return std::make_unique<Nvfp4Weight>(module, *bytes, "weight_scale_2", false);
  }
  const StoredTensor* bytes = module.find_matrix("weight_packed", "U8");
  if (bytes == nullptr || module.beside(*bytes, "weight_scale").dtype == "U8") return nullptr;
  module.refuse_all_but({"weight_packed", "weight_scale", "weight_global_scale"});
  return std::make_unique<Nvfp4Weight>(module, *bytes, "weight_global_scale", true);
}

}  // namespace draftsmith
