// Reads NVFP4 (NVIDIA, 2025, arXiv:2509.25149): E2M1 values, an FP8 scale for each 16, and a scale for the tensor.
#include <numeric>

#include "core/convert.h"
#include "model/formats/coded_weight.h"

namespace draftsmith {
namespace {

constexpr int64_t kNvfp4Group = 16;

class Nvfp4Weight final : public CodedWeight {
 public:
  Nvfp4Weight(const StoredModule& module, const StoredTensor& bytes, std::string_view global_name, bool divides)
      : CodedWeight(module, Kind::kFloat4, module.cols() / kNvfp4Group),
        bytes_(bytes),
        scales_(
            module.beside(bytes, "weight_scale", name_of(DType::kFP8), {module.rows(), module.cols() / kNvfp4Group})),
        global_scale_(module.beside(bytes, global_name, "", {1})),
        divides_(divides) {
    expect_stored_shape(bytes, {module.rows(), module.cols() / 2});
  }

 private:
  void read_codes(int64_t first, const ops::CodedRows& to) const override {
    read_by_row(bytes_, first, to);
    scales_.read(first * to.groups, std::as_writable_bytes(std::span(to.group_bytes, to.rows * to.groups)));
    std::array<uint8_t, ops::CodedRows::kFloatScales> every_fp8{};
    std::iota(every_fp8.begin(), every_fp8.end(), 0);
    to_floats(std::as_bytes(std::span(every_fp8)).data(), DType::kFP8, every_fp8.size(), to.scales);
    const float global = read_floats(global_scale_, 0, 1)[0];
    for (float& scale : std::span(to.scales, every_fp8.size())) scale = divides_ ? scale / global : scale * global;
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
