#include <algorithm>

#include "backend/cuda/device/reduce.cuh"
#include "ops/optimizer.h"

namespace draftsmith::cuda {
namespace {

__global__ void dot_kernel(const float* __restrict__ a, const float* __restrict__ b, int64_t size,
                           float* partial_sums) {
  float sum = 0;
#pragma unroll 4
  for (int64_t i = global_thread(); i < size / 4; i += int64_t{gridDim.x} * blockDim.x) {
    const float4 x = reinterpret_cast<const float4*>(a)[i];
    const float4 y = a == b ? x : reinterpret_cast<const float4*>(b)[i];
    sum += x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
  }
  const int64_t leftover = size / 4 * 4 + global_thread();
  if (leftover < size) sum += a[leftover] * b[leftover];
  sum = reduce_block(sum, Sum());
  if (threadIdx.x == 0) partial_sums[blockIdx.x] = sum;
}

void add_dot(CudaDevice& gpu, const ops::AddDot& op) {
  const unsigned blocks = std::min(blocks_for(op.a.cols, 1024), 8192U);
  const Tensor partial_sums = gpu.stack().take(DType::kF32, blocks, 1);
  gpu.launch(dot_kernel, {blocks}, op.a.row<float>(), op.b.row<float>(), op.a.cols, partial_sums.row<float>());
  add_column_sums(gpu, partial_sums, op.total);
}

__global__ void adamw_kernel(ops::AdamWRule rule, int64_t vectors, const float4* gradients, float4* masters,
                             float4* means, float4* variances, const float* squared_norm, uint2* rounded) {
  const int64_t i = global_thread();
  if (i >= vectors) return;
  const float4 gradient = gradients[i];
  float4 master = masters[i];
  float4 mean = means[i];
  float4 variance = variances[i];
  const float clip = rule.clip_factor(*squared_norm);
  rule.apply(clip * gradient.x, master.x, mean.x, variance.x);
  rule.apply(clip * gradient.y, master.y, mean.y, variance.y);
  rule.apply(clip * gradient.z, master.z, mean.z, variance.z);
  rule.apply(clip * gradient.w, master.w, mean.w, variance.w);
  masters[i] = master;
  means[i] = mean;
  variances[i] = variance;
  if (rounded != nullptr) rounded[i] = {pack(master.x, master.y), pack(master.z, master.w)};
}

void adamw(CudaDevice& gpu, const ops::AdamW& op) {
  const int64_t vectors = op.master.cols / 4;
  gpu.launch(adamw_kernel, {blocks_for(vectors)}, op.rule, vectors, op.gradient.row<float4>(), op.master.row<float4>(),
             op.mean.row<float4>(), op.variance.row<float4>(), op.squared_norm.row<float>(), op.rounded.row<uint2>());
}

}  // namespace

void offer_optimizer(Device& device) {
  device.offer(add_dot);
  device.offer(adamw);
}

}  // namespace draftsmith::cuda
