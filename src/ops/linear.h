#pragma once

#include <string_view>

#include "ops/device.h"

// Linear layers over frozen weights. A weight carries its format, so the models never ask how it is quantised.
namespace draftsmith::ops {

struct WeightFormat;

// A matrix [output features, input features] on a device.
struct Weight {
  const WeightFormat* format = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  // Both tensors have one row for each row of the matrix. The format decides what their columns hold.
  Tensor data;
  Tensor scales;  // optional

  explicit operator bool() const { return format != nullptr; }
  Weight row_range(int64_t first, int64_t count) const {
    return {format, count, cols, data.row_range(first, count), scales ? scales.row_range(first, count) : Tensor{}};
  }
};

// out = scale · x · weightᵀ + bias + addend
struct Linear {
  Tensor x;  // [M, K], in the format's input type
  Weight weight;
  Tensor bias;      // optional, [1, N]
  Tensor addend;    // optional, [M, N]; may be `out`
  Tensor out;       // [M, N]
  float scale = 1;  // must be 1 with a bias

  void run(Device& device) const;
};

// How a weight is held on the device, and which operations multiply by it.
struct WeightFormat {
  std::string_view name;
  DType input;  // of the activations that `linear` reads
  Weight (*alloc)(const WeightFormat& format, Arena& memory, int64_t rows, int64_t cols);
  // Quantises BF16 values into the weight. It is null for a dense format, whose values are loaded into Weight::data.
  void (*quantise)(Device& device, const Tensor& values, const Weight& weight);
  void (*linear)(Device& device, const Linear& op);
};

// `dtype` is F32 or BF16.
const WeightFormat& dense_format(DType dtype);
// FP8 (E4M3) with one scale for each row. The activations are FP8 too, with one scale for each token.
const WeightFormat& fp8_format();

}  // namespace draftsmith::ops
