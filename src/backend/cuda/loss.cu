#include "backend/cuda/device/row_output.cuh"
#include "ops/loss.h"

// A thread block handles one row of logits. Rows are padded, so the last eight values can be read and written whole.
namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kBackwardThreads = 256;
constexpr int kBackwardVectors = 4;

__global__ void __launch_bounds__(kThreads) forward_kernel(Rows<const bf16> logits, int cols, const int32_t* labels,
                                                           float* log_sum_exps, float* losses, int32_t* predictions) {
  const bf16* row = logits[blockIdx.x];
  float max_value = -3e38F;
  float total = 0;
  int best = 0;
#pragma unroll 4
  for (int col = threadIdx.x * 8; col < cols; col += kThreads * 8) {
    Float8 x = load8(row + col);
    if (col + 8 > cols) x = make_float8([&](int i) { return col + i < cols ? x[i] : -INFINITY; });
    float largest = x[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) largest = fmaxf(largest, x[i]);
    if (largest > max_value) {
      total *= fast_exp2((max_value - largest) * kLog2E);
      max_value = largest;
#pragma unroll
      for (int i = 7; i >= 0; --i) best = x[i] == largest ? col + i : best;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) total += fast_exp2((x[i] - max_value) * kLog2E);
  }
  const float row_max = reduce_block(max_value, Max());
  const float row_total = reduce_block(total * fast_exp2((max_value - row_max) * kLog2E), Sum());
  // A token id is below 2^24, so it is exact as a float.
  const float first_best = -reduce_block(max_value == row_max ? -static_cast<float>(best) : -INFINITY, Max());
  if (threadIdx.x != 0) return;
  const float log_sum_exp = row_max + logf(row_total);
  log_sum_exps[blockIdx.x] = log_sum_exp;
  losses[blockIdx.x] = log_sum_exp - __bfloat162float(row[labels[blockIdx.x]]);
  predictions[blockIdx.x] = static_cast<int32_t>(first_best);
}

void cross_entropy(CudaDevice& gpu, const ops::CrossEntropy& op) {
  DS_CHECK(op.logits.stride % 8 == 0);
  gpu.launch(forward_kernel, {static_cast<unsigned>(op.logits.rows), kThreads}, op.logits, op.logits.cols,
             op.labels.row<int32_t>(), op.log_sum_exp.row<float>(), op.losses.row<float>(),
             op.predictions.row<int32_t>());
}

template <typename Out>
__global__ void __launch_bounds__(kBackwardThreads)
    backward_kernel(Rows<const bf16> logits, int cols, const int32_t* labels, const float* log_sum_exps,
                    const float* weights, Rows<Out> out, float* scales) {
  const int row = blockIdx.y;
  const auto col_of = [](int vector) -> int {
    return ((blockIdx.x * kBackwardVectors + vector) * kBackwardThreads + threadIdx.x) * 8;
  };
  uint4 packed[kBackwardVectors];
#pragma unroll
  for (int v = 0; v < kBackwardVectors; ++v)
    packed[v] = col_of(v) < cols ? load_packed(logits[row] + col_of(v)) : uint4{};
  const float log_sum_exp = log_sum_exps[row];
  const float weight = weights[row];
  const int label = labels[row];
  const auto gradient = [&](float logit, bool labelled) {
    return weight * (fast_exp2((logit - log_sum_exp) * kLog2E) - (labelled ? 1.0F : 0.0F));
  };
  float factor = 1;
  if constexpr (!std::is_same_v<Out, bf16>) {
    // The label's gradient is minus the sum of all the others, so it has the largest magnitude and sets the scale.
    const float scale = fp8_scale(fabsf(low_of(pack(gradient(__bfloat162float(logits[row][label]), true), 0))));
    if (col_of(0) == 0) scales[row] = scale;
    factor = 1 / scale;
  }
#pragma unroll
  for (int v = 0; v < kBackwardVectors; ++v) {
    const int col = col_of(v);
    if (col >= cols) return;
    const Float8 x = unpack(packed[v]);
    const Float8 gradients = make_float8([&](int i) { return gradient(x[i], col + i == label); });
    if constexpr (std::is_same_v<Out, bf16>) {
      store8(out[row] + col, gradients);
    } else {
      store_fp8(out[row] + col, unpack(pack(gradients)), factor);
    }
  }
}

void cross_entropy_backward(CudaDevice& gpu, const ops::CrossEntropyBackward& op) {
  DS_CHECK(op.logits.stride % 8 == 0);
  const auto launch = [&](auto kernel) {
    gpu.launch(
        kernel,
        {{blocks_for(op.logits.cols, kBackwardThreads * kBackwardVectors * 8), static_cast<unsigned>(op.logits.rows)}},
        op.logits, op.logits.cols, op.labels.row<int32_t>(), op.log_sum_exp.row<float>(), op.weights.row<float>(),
        op.out, op.out.scales);
  };
  if (op.out.dtype == DType::kFP8) {
    launch(backward_kernel<uint8_t>);
  } else {
    launch(backward_kernel<bf16>);
  }
}

}  // namespace

void register_loss(Device& device) {
  device.register_op(cross_entropy);
  device.register_op(cross_entropy_backward);
}

}  // namespace draftsmith::cuda
