// Reads MXFP4 (Rouhani et al., 2023, arXiv:2310.10537): E2M1 values, and a power of two for each 32.
#include <cmath>

#include "model/formats/quantised_weight.h"

namespace draftsmith {
namespace {

constexpr int64_t kMxfp4Group = 32;

class Mxfp4Weight final : public QuantisedWeight {
 public:
  Mxfp4Weight(const StoredModule& module, const StoredTensor& bytes)
      : QuantisedWeight(module),
        bytes_(bytes),
        exponents_(module.beside(bytes, "weight_scale", "U8", {module.rows(), module.cols() / kMxfp4Group})) {
    expect_stored_shape(bytes, {module.rows(), module.cols() / 2});
  }

 private:
  void decode_rows(int64_t first, int64_t count, float* out) const override {
    std::vector<float> scales;
    for (const uint8_t exponent :
         read_raw<uint8_t>(exponents_, first * cols() / kMxfp4Group, count * cols() / kMxfp4Group))
      scales.push_back(std::ldexp(1.0F, exponent - 127));
    decode_e2m1(read_raw<uint8_t>(bytes_, first * cols() / 2, count * cols() / 2), scales, kMxfp4Group, out);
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
