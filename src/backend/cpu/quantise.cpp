#include "ops/quantise.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/cpu_device.h"
#include "backend/cpu/vector_math.h"
#include "core/fp8.h"
#include "ops/unpack.h"

namespace draftsmith::cpu {
namespace {

constexpr int64_t kColumnsAtOnce = 8;

DS_VECTORISED void quantise_columns(const ops::Quantise& op, int64_t first, float* columns) {
  const int64_t length = op.out.cols;
  std::fill_n(columns, kColumnsAtOnce * length, 0.0F);
  for (int64_t row = 0; row < op.x.rows; ++row) {
    const BFloat16* values = op.x.row<BFloat16>(row) + first;
    for (int64_t i = 0; i < kColumnsAtOnce; ++i) columns[i * length + row] = static_cast<float>(values[i]);
  }
  for (int64_t i = 0; i < kColumnsAtOnce; ++i) store_fp8_row(columns + i * length, op.out, first + i);
}

void quantise(CpuDevice& cpu, const ops::Quantise& op) {
  if (op.transposed) {
    cpu.for_each(op.x.cols / kColumnsAtOnce, kColumnsAtOnce * op.out.cols,
                 [&](int64_t group, float* scratch) { quantise_columns(op, group * kColumnsAtOnce, scratch); });
  } else {
    cpu.copy_rows(op.x, op.out);
  }
}

void convert(CpuDevice& cpu, const ops::Convert& op) {
  cpu.for_each(op.x.rows, op.x.cols, [&](int64_t row, float* values) {
    load_row(op.x, row, values);
    if (op.x.scales != nullptr) scale(values, op.x.cols, op.x.scales[row]);
    store_row(values, op.out, row);
  });
}

void unpack(CpuDevice& cpu, const ops::Unpack& op) {
  cpu.for_each(op.out.rows, op.out.cols, [&](int64_t row, float* values) {
    for (int64_t col = 0; col < op.out.cols; ++col) values[col] = op.matrix.value(row, col);
    store_row(values, op.out, row);
  });
}

DS_VECTORISED float quantise_row(const float* values, int64_t count, Float8E4M3* out) {
  float largest = 0;
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i) largest = std::abs(values[i]) > largest ? std::abs(values[i]) : largest;
  const float scale = fp8_scale(static_cast<float>(BFloat16(largest)));
  const float factor = 1 / scale;
  for (int64_t i = 0; i < count; ++i) out[i] = Float8E4M3(static_cast<float>(BFloat16(values[i])) * factor);
  return scale;
}

}  // namespace

void store_fp8_row(const float* values, const Tensor& to, int64_t row) {
  to.scales[row] = quantise_row(values, to.cols, to.row<Float8E4M3>(row));
}

void register_quantise(Device& device) {
  device.register_op(quantise);
  device.register_op(convert);
  device.register_op(unpack);
}

}  // namespace draftsmith::cpu
