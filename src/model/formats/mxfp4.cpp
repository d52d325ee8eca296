// Reads MXFP4 (Rouhani et al., 2023, arXiv:2310.10537): E2M1 values, and a power of two for each 32.
#include <cmath>

#include "model/formats/coded_weight.h"

namespace draftsmith {
namespace {

constexpr int64_t kMxfp4Group = 32;

class Mxfp4Weight final : public CodedWeight {
 public:
  Mxfp4Weight(const StoredModule& module, const StoredTensor& bytes)
      : CodedWeight(module, Kind::kFloat4, module.cols() / kMxfp4Group),
        bytes_(bytes),
        exponents_(module.beside(bytes, "weight_scale", "U8", {module.rows(), module.cols() / kMxfp4Group})) {
    expect_stored_shape(bytes, {module.rows(), module.cols() / 2});
  }

 private:
  void read_codes(int64_t first, const ops::CodedRows& to) const override {
    read_by_row(bytes_, first, to);
    exponents_.read(first * to.groups, std::as_writable_bytes(std::span(to.group_bytes, to.rows * to.groups)));
    for (int exponent = 0; exponent < ops::CodedRows::kFloatScales; ++exponent)
      to.scales[exponent] = std::ldexp(1.0F, exponent - 127);
  }

  const StoredTensor& bytes_;
  const StoredTensor& exponents_;
};

}  // namespace

std::unique_ptr<StoredWeight> open_mxfp4(const StoredModule& module) {
  const StoredTensor* bytes = module.find_matrix("weight_packed", "U8");
  if (bytes == nullptr || module.cols() % kMxfp4Group != 0) return nullptr;
  module.refuse_all_but({"weight_packed", "weight_scale"});
  return std::make_unique<Mxfp4Weight>(module, *bytes);
}

}  // namespace draftsmith
