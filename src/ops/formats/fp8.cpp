// The E4M3 type of FP8 Formats for Deep Learning (Micikevicius et al., 2022, arXiv:2209.05433).
#include "ops/linear.h"
#include "ops/quantise.h"

namespace draftsmith::ops {
namespace {

Weight alloc_fp8(const WeightFormat& format, Arena& memory, int64_t rows, int64_t cols) {
  const Tensor data = memory.alloc(DType::kFP8, rows, cols);
  return {&format, rows, cols, data, scales_of(data).reshaped(rows, 1)};
}

void quantise_to_fp8(Device& device, const Tensor& values, const Weight& weight) {
  device.run(Quantise{.x = values, .out = weight.data});
}

void fp8_linear(Device& device, const Linear& op) {
  device.run(
      Matmul{.a = op.x, .b = op.weight.data, .bias = op.bias, .addend = op.addend, .out = op.out, .scale = op.scale});
}

}  // namespace

const WeightFormat& fp8_format() {
  static constexpr WeightFormat kFormat{"fp8", DType::kFP8, alloc_fp8, quantise_to_fp8, fp8_linear};
  return kFormat;
}

}  // namespace draftsmith::ops
