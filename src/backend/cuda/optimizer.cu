#include <algorithm>

#include "backend/cuda/device/reduce.cuh"
#include "ops/optimizer.h"

namespace draftsmith::cuda {
namespace {

__global__ void __launch_bounds__(256)
    dot_kernel(const float* __restrict__ a, const float* __restrict__ b, int64_t size, float* partial_sums) {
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
  const unsigned blocks = std::min(blocks_for(op.a.cols, 1024), 1024U);
  const Tensor partial_sums = gpu.arena().alloc(DType::kF32, blocks, 1);
  gpu.launch(dot_kernel, {blocks}, op.a.row<float>(), op.b.row<float>(), op.a.cols, partial_sums.row<float>());
  add_column_sums(gpu, partial_sums, op.total);
}

__global__ void __launch_bounds__(256)
    adamw_kernel(ops::AdamWRule rule, int64_t vectors, const float4* gradients, float4* masters, float4* means,
                 float4* variances, const float* squared_norm, uint2* rounded) {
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

__global__ void __launch_bounds__(256) nesterov_kernel(int64_t size, float factor, float* gradients, float* momenta) {
  const int64_t first = global_thread() * 8;
  if (first >= size) return;
  Float8 gradient = load8(gradients + first);
  Float8 momentum = load8(momenta + first);
#pragma unroll
  for (int i = 0; i < 8; ++i) ops::Nesterov::apply(factor, gradient[i], momentum[i]);
  store8(gradients + first, gradient);
  store8(momenta + first, momentum);
}

void nesterov(CudaDevice& gpu, const ops::Nesterov& op) {
  gpu.launch(nesterov_kernel, {blocks_for(op.gradient.cols / 8)}, op.gradient.cols, op.factor, op.gradient.row<float>(),
             op.momentum.row<float>());
}

template <typename T>
__global__ void __launch_bounds__(256)
    unit_norm_kernel(int64_t size, const float* x, const float* squared_norm, Rows<T> out) {
  const int64_t first = global_thread() * 8;
  if (first >= size) return;
  const float factor = ops::ToUnitNorm::factor(*squared_norm);
  const Float8 values = load8(x + first);
  store8(out[0] + first, make_float8([&](int i) { return factor * values[i]; }));
}

void to_unit_norm(CudaDevice& gpu, const ops::ToUnitNorm& op) {
  const auto launch = [&](auto kernel) {
    gpu.launch(kernel, {blocks_for(op.x.cols / 8)}, op.x.cols, op.x.row<float>(), op.squared_norm.row<float>(), op.out);
  };
  op.out.dtype == DType::kF16 ? launch(unit_norm_kernel<__half>) : launch(unit_norm_kernel<bf16>);
}

template <typename T>
__global__ void __launch_bounds__(256)
    descend_kernel(int64_t size, Rows<const T> directions, float keep, float step, float* masters, bf16* rounded) {
  const int64_t first = global_thread() * 8;
  if (first >= size) return;
  const Float8 direction = load8(directions[0] + first);
  const Float8 before = load8(masters + first);
  const Float8 master = make_float8([&](int i) { return keep * before[i] - step * direction[i]; });
  store8(masters + first, master);
  if (rounded != nullptr) store8(rounded + first, master);
}

void descend(CudaDevice& gpu, const ops::Descend& op) {
  const auto launch = [&](auto kernel) {
    gpu.launch(kernel, {blocks_for(op.master.cols / 8)}, op.master.cols, op.direction, op.keep, op.step,
               op.master.row<float>(), op.rounded.row<bf16>());
  };
  op.direction.dtype == DType::kF16 ? launch(descend_kernel<__half>) : launch(descend_kernel<bf16>);
}

}  // namespace

void register_optimizer(Device& device) {
  device.register_op(add_dot);
  device.register_op(adamw);
  device.register_op(nesterov);
  device.register_op(to_unit_norm);
  device.register_op(descend);
}

}  // namespace draftsmith::cuda
