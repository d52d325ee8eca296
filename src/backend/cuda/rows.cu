#include "backend/cuda/device/scaled_rows.cuh"
#include "core/random.h"
#include "ops/rows.h"

namespace draftsmith::cuda {
namespace {

__global__ void __launch_bounds__(128)
    gather_kernel(Rows<const bf16> table, const int32_t* indices, int cols, Rows<bf16> out) {
  const int source = indices != nullptr ? indices[blockIdx.x] : blockIdx.x;
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    *reinterpret_cast<uint4*>(out[blockIdx.x] + col) = source < 0 ? uint4{} : load_packed(table[source] + col);
  }
}

__global__ void __launch_bounds__(256)
    gather_integers_kernel(const int32_t* table, const int32_t* indices, int count, int32_t* out) {
  const int64_t i = global_thread();
  if (i < count) out[i] = indices[i] < 0 ? 0 : table[indices[i]];
}

void gather_rows(CudaDevice& gpu, const ops::GatherRows& op) {
  if (op.out.dtype == DType::kI32) {
    DS_CHECK(op.indices && op.table.stride == 1 && op.out.stride == 1);
    return gpu.launch(gather_integers_kernel, {blocks_for(op.out.rows)}, op.table.row<int32_t>(),
                      op.indices.row<int32_t>(), op.out.rows, op.out.row<int32_t>());
  }
  gpu.launch(gather_kernel, {static_cast<unsigned>(op.out.rows), 128}, op.table, op.indices.row<int32_t>(), op.out.cols,
             op.out);
}

__global__ void __launch_bounds__(256)
    scatter_kernel(Rows<const bf16> x, const int32_t* indices, int cols, Rows<bf16> table) {
  await_earlier_kernels();
  const int destination = indices[blockIdx.x];
  if (destination < 0) return;
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8)
    *reinterpret_cast<uint4*>(table[destination] + col) = load_packed(x[blockIdx.x] + col);
}

void scatter_rows(CudaDevice& gpu, const ops::ScatterRows& op) {
  gpu.launch_early(scatter_kernel, {static_cast<unsigned>(op.x.rows)}, op.x, op.indices.row<int32_t>(), op.x.cols,
                   op.table);
}

template <bool kScaled>
__global__ void __launch_bounds__(128) scale_kernel(ScaledRows<kScaled> x, int cols, float factor, Rows<bf16> out) {
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    const Float8 values = x.load(blockIdx.x, col);
    store8(out[blockIdx.x] + col, make_float8([&](int i) { return factor * values[i]; }));
  }
}

void scale(CudaDevice& gpu, const ops::Scale& op) {
  const auto launch = [&](auto kernel) {
    gpu.launch(kernel, {static_cast<unsigned>(op.x.rows), 128}, op.x, op.x.cols, op.factor, op.x.without_scales());
  };
  op.x.has_deferred_scales() ? launch(scale_kernel<true>) : launch(scale_kernel<false>);
}

__global__ void __launch_bounds__(256) soft_cap_kernel(Rows<bf16> x, int cols, float cap) {
  const int col = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (col >= cols) return;
  const Float8 values = load8(x[blockIdx.x] + col);
  const float inverse = 1 / cap;
  store8(x[blockIdx.x] + col, make_float8([&](int i) { return cap * tanhf(values[i] * inverse); }));
}

void soft_cap(CudaDevice& gpu, const ops::SoftCap& op) {
  gpu.launch(soft_cap_kernel, {dim3(op.x.rows, blocks_for(op.x.cols, 8 * 256))}, op.x, op.x.cols, op.cap);
}

template <typename T>
__global__ void __launch_bounds__(256) fill_kernel(T* out, int64_t size, float mean, float deviation, uint64_t key) {
  const int64_t i = global_thread();
  if (i < size) out[i] = static_cast<T>(__float2bfloat16(fmaf(deviation, bell_draw(mix(key + i)), mean)));
}

void fill(CudaDevice& gpu, const ops::Fill& op) {
  const Launch shape{blocks_for(op.out.size())};
  if (op.out.dtype == DType::kF32) {
    gpu.launch(fill_kernel<float>, shape, op.out.row<float>(), op.out.size(), op.mean, op.deviation, op.key);
  } else {
    gpu.launch(fill_kernel<bf16>, shape, Rows<bf16>(op.out).data, op.out.size(), op.mean, op.deviation, op.key);
  }
}

__global__ void __launch_bounds__(256) noise_kernel(Rows<bf16> x, int cols, const uint64_t* keys, float amplitude) {
  const uint64_t key = keys[blockIdx.x];
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    const Float8 values = load8(x[blockIdx.x] + col);
    const uint64_t bits[2] = {mix(key + col / 4), mix(key + col / 4 + 1)};
    store8(x[blockIdx.x] + col,
           make_float8([&](int i) { return values[i] + amplitude * uniform_draw(bits[i / 4], i % 4); }));
  }
}

void add_noise(CudaDevice& gpu, const ops::AddNoise& op) {
  gpu.launch(noise_kernel, {static_cast<unsigned>(op.x.rows)}, op.x, op.x.cols, op.keys.row<uint64_t>(), op.amplitude);
}

}  // namespace

bool has_kernels_for_this_gpu() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, gather_kernel) == cudaSuccess;
}

void register_rows(Device& device) {
  device.register_op(gather_rows);
  device.register_op(scatter_rows);
  device.register_op(scale);
  device.register_op(soft_cap);
  device.register_op(fill);
  device.register_op(add_noise);
}

}  // namespace draftsmith::cuda
