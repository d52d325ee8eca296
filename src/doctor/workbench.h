#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/device.h"

namespace draftsmith::doctor {

// Tolerances, for the error of the worst row. A rounding to BF16 moves a value by at most 2^−8 of itself, and one to
// FP8 by 2^−4.
constexpr double kExact = 0;
constexpr double kFloatSums = 2e-5;
constexpr double kOneRounding = 1.0 / 256;
constexpr double kFp8Rounding = 1.0 / 16;

// Makes an operation's tensors, each an allocation of its own so that a sanitizer sees stray accesses. Outputs, scratch
// memory and the gaps between rows start as NaN.
class Workbench {
 public:
  struct Result {
    std::string name;
    std::vector<float> values;
    int64_t cols;
    double tolerance;
  };

  Workbench(Device& device, DType activations) : device_(device), activations_(activations) {}

  // Values that BF16 holds exactly, so that every back end and type starts from the same ones.
  std::vector<float> draw(int64_t count, float deviation = 1, float mean = 0);
  // With a gap after each row. The type is the activations' unless given.
  Tensor matrix(const std::vector<float>& values, int64_t rows) { return matrix(values, rows, activations_); }
  Tensor matrix(const std::vector<float>& values, int64_t rows, DType dtype);
  Tensor random(int64_t rows, int64_t cols, float deviation = 1) { return matrix(draw(rows * cols, deviation), rows); }
  Tensor output(int64_t rows, int64_t cols) { return output(rows, cols, activations_); }
  Tensor output(int64_t rows, int64_t cols, DType dtype);
  // FP8 if asked for, except in the FP32 reference.
  Tensor operand(int64_t rows, int64_t cols, bool fp8);

  // Without gaps.
  Tensor dense(DType dtype, int64_t rows, int64_t cols);
  template <typename T>
  Tensor table(const std::vector<T>& values, int64_t rows = 1) {
    const auto bytes = std::as_bytes(std::span(values));
    const Tensor tensor =
        dense(std::is_same_v<T, float> ? DType::kF32 : DType::kI32, rows, std::ssize(bytes) / 4 / rows);
    device_.upload(bytes, tensor);
    return tensor;
  }
  Tensor norm_weight(int64_t size) { return table(draw(size, 0.3F, 1)); }

  void run(const std::function<void()>& work);
  template <typename Op>
  void run(const Op& op) {
    run(std::function<void()>([&] { device_.run(op); }));
  }

  // All NaN if anything was written between the rows.
  std::vector<float> read(const Tensor& tensor);
  void expect(const std::string& name, const Tensor& tensor, double tolerance);

  Device& device() const { return device_; }
  bool is_reference() const { return activations_ == DType::kF32; }
  const std::vector<Result>& results() const { return results_; }

 private:
  void poison(const Tensor& tensor);

  Device& device_;
  DType activations_;
  uint64_t drawn_ = 0;
  std::vector<Memory> memory_;
  std::vector<Result> results_;
};

// A row that should be smaller than the typical one is measured against the typical one.
double worst_row_error(std::span<const float> actual, std::span<const float> expected, int64_t cols);

using Scenario = std::function<void(Workbench&)>;

// Runs `scenario` in BF16 on `device`, twice, and in `reference` on the CPU. The two runs must agree bit for bit.
// Returns what is wrong.
std::vector<std::string> find_faults(Device& device, const Scenario& scenario, DType reference = DType::kF32);

struct Documents {
  std::vector<int32_t> positions;
  std::vector<int32_t> offsets{0};

  Documents(std::initializer_list<int32_t> lengths);
  int64_t rows() const { return std::ssize(positions); }
};

}  // namespace draftsmith::doctor
