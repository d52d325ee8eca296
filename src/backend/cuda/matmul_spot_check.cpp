#include "backend/cuda/matmul_spot_check.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"

namespace draftsmith::cuda {
namespace {

// Downloads one row of a tensor, with its scale applied, or one column.
std::vector<float> download_line(CudaDevice& gpu, const Tensor& tensor, int64_t index, bool is_column) {
  if (!is_column) return gpu.download_floats(tensor.row_range(index, 1));
  const int64_t width = size_of(tensor.dtype);
  std::vector<std::byte> bytes(tensor.rows * width);
  check(cudaMemcpy2DAsync(bytes.data(), width, tensor.at(0, index), tensor.stride * width, width, tensor.rows,
                          cudaMemcpyDeviceToHost, gpu.stream()));
  check(cudaStreamSynchronize(gpu.stream()));
  std::vector<float> values(tensor.rows);
  to_floats(bytes.data(), tensor.dtype, tensor.rows, values.data());
  return values;
}

double download_element(CudaDevice& gpu, const Tensor& tensor, int64_t row, int64_t col) {
  return tensor ? gpu.download_floats(tensor.row_range(row, 1).col_range(col, 1))[0] : 0;
}

// Returns the most that the accumulator can lose, as a share of the sum of the terms' magnitudes. Tensor cores truncate
// once for about every 16 terms: to 23 bits, or with FP8 to 13 bits. Without fast accumulation, an FP8 sum moves to
// FP32 after a few truncations.
double accumulation_error(const ops::Matmul& op) {
  const double truncations = static_cast<double>(op.depth()) / 16 + 16;
  if (op.a.dtype != DType::kFP8) return truncations * 0x1p-22;
  return (op.fast_accumulation ? truncations : 64) * 0x1p-13;
}

}  // namespace

MatmulSpotCheck::MatmulSpotCheck(CudaDevice& gpu, const ops::Matmul& op) : gpu_(gpu), out_(op.out) {
  const double output_rounding = op.out.dtype == DType::kF32 ? 0x1p-22 : 0x1p-7;
  // The GPU flushes the smallest values to zero, and F16 rounds its subnormal values to a fixed step.
  const double underflow = op.out.dtype == DType::kF16 ? 0x1p-24 : 1e-30;
  for (const int64_t row : {int64_t{0}, op.out.rows / 2, op.out.rows - 1}) {
    const std::vector<float> a = download_line(gpu, op.a, row, op.a_is_transposed());
    for (const int64_t col : {int64_t{0}, op.out.cols / 2, op.out.cols - 1}) {
      const std::vector<float> b = download_line(gpu, op.b, col, !op.b_is_transposed());
      double sum = 0;
      double magnitudes = 0;
      for (size_t k = 0; k < a.size(); ++k) {
        const double term = double{op.scale} * a[k] * b[k];
        sum += term;
        magnitudes += std::abs(term);
      }
      const double bias = download_element(gpu, op.bias, 0, col);
      const double addend = op.addend_scale * download_element(gpu, op.addend, row, col);
      const double tolerance = accumulation_error(op) * magnitudes +
                               output_rounding * (std::abs(sum) + std::abs(bias) + std::abs(addend)) + underflow;
      // A step that has diverged says nothing about an algorithm.
      if (magnitudes + std::abs(bias) + std::abs(addend) < 1e30)
        spots_.push_back({row, col, sum + bias + addend, tolerance});
    }
  }
}

bool MatmulSpotCheck::passes() const {
  return std::ranges::all_of(spots_, [&](const Spot& spot) {
    return std::abs(download_element(gpu_, out_, spot.row, spot.col) - spot.value) <= spot.tolerance;
  });
}

}  // namespace draftsmith::cuda
