#include "backend/cuda/device/reduce.cuh"
#include "ops/confidence.h"

namespace draftsmith::cuda {
namespace {

constexpr int kRowsPerSum = 64;

// Holds the rows [state | embedded | 1, 0, …], whose product with the parameters is the logit.
struct ConfidenceFeatures {
  Rows<const bf16> states;
  Rows<const bf16> embedded;
  int hidden;
  int width;  // without the bias

  __device__ Float8 at(int64_t row, int col) const {
    if (col < hidden) return load8(states[row] + col);
    if (col < width) return load8(embedded[row] + col - hidden);
    return make_float8([](int i) { return i == 0 ? 1.0F : 0.0F; });
  }
};

template <typename T>
__device__ void add_scaled8(T* sums, const Float8& x, float factor) {
  const Float8 old = load8(sums);
  store8(sums, make_float8([&](int i) { return old[i] + factor * x[i]; }));
}

// A warp handles one row.
__global__ void __launch_bounds__(32)
    confidence_kernel(ConfidenceFeatures features, const float* parameters, const float* overlaps,
                      const int32_t* predictions, const int32_t* labels, const float* weights, float* losses,
                      float* d_logits, Rows<bf16> d_states, Rows<float> d_embedded) {
  const int64_t row = blockIdx.x;
  float logit = 0;
  for (int col = lane_index() * 8; col <= features.width; col += 256)
    logit += dot(features.at(row, col), load8(parameters + col));
  logit = reduce_lanes(logit, 32, Sum());
  const float label = overlaps != nullptr ? overlaps[row] : static_cast<float>(predictions[row] == labels[row]);
  const float d_logit = weights[row] * ops::ConfidenceLoss::gradient(logit, label);
  if (lane_index() == 0) {
    losses[row] = ops::ConfidenceLoss::loss(logit, label);
    d_logits[row] = d_logit;
  }
  for (int col = lane_index() * 8; col < features.width; col += 256) {
    if (col < features.hidden) {
      add_scaled8(d_states[row] + col, load8(parameters + col), d_logit);
    } else {
      add_scaled8(d_embedded[row] + col - features.hidden, load8(parameters + col), d_logit);
    }
  }
}

// A thread sums eight columns of the parameters' gradient over kRowsPerSum rows.
__global__ void __launch_bounds__(128)
    confidence_sums_kernel(ConfidenceFeatures features, const float* d_logits, int rows, Rows<float> partial_sums) {
  const auto col = static_cast<int>(global_thread()) * 8;
  if (col > features.width) return;
  const int first = static_cast<int>(blockIdx.y) * kRowsPerSum;
  Float8 sum{};
  for (int row = first; row < min(rows, first + kRowsPerSum); ++row) {
    const Float8 x = features.at(row, col);
    sum = make_float8([&](int i) { return sum[i] + d_logits[row] * x[i]; });
  }
  store8(partial_sums[blockIdx.y] + col, sum);
}

void confidence_loss(CudaDevice& gpu, const ops::ConfidenceLoss& op) {
  const ConfidenceFeatures features{op.states, op.embedded, static_cast<int>(op.states.cols),
                                    static_cast<int>(op.bias_index())};
  gpu.launch(confidence_kernel, {static_cast<unsigned>(op.states.rows), 32}, features, op.parameters.row<float>(),
             op.overlaps.row<float>(), op.predictions.row<int32_t>(), op.labels.row<int32_t>(), op.weights.row<float>(),
             op.losses.row<float>(), op.d_logits.row<float>(), op.d_states, op.d_embedded);
  const unsigned groups = blocks_for(op.states.rows, kRowsPerSum);
  const Tensor partial_sums = gpu.arena().alloc(DType::kF32, groups, op.parameters.cols);
  gpu.launch(confidence_sums_kernel, {dim3(blocks_for(op.parameters.cols / 8, 128), groups), 128}, features,
             op.d_logits.row<float>(), op.states.rows, partial_sums);
  add_column_sums(gpu, partial_sums, op.d_parameters);
}

}  // namespace

void register_confidence(Device& device) { device.register_op(confidence_loss); }

}  // namespace draftsmith::cuda
