#include "ops/linear.h"
#include "ops/matmul.h"

namespace draftsmith::ops {
namespace {

Weight alloc_dense(const WeightFormat& format, Arena& memory, int64_t rows, int64_t cols) {
  return {&format, rows, cols, memory.alloc(format.input, rows, cols)};
}

void dense_linear(Device& device, const Linear& op) {
  device.run(
      Matmul{.a = op.x, .b = op.weight.data, .bias = op.bias, .addend = op.addend, .out = op.out, .scale = op.scale});
}

}  // namespace

const WeightFormat& dense_format(DType dtype) {
  static constexpr WeightFormat kF32{"fp32", DType::kF32, alloc_dense, nullptr, dense_linear};
  static constexpr WeightFormat kBF16{"bf16", DType::kBF16, alloc_dense, nullptr, dense_linear};
  DS_CHECK(dtype == DType::kF32 || dtype == DType::kBF16);
  return dtype == DType::kF32 ? kF32 : kBF16;
}

}  // namespace draftsmith::ops
