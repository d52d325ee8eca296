#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "backend/cuda/cuda_device.h"

// Each thread reads and writes a row 16 bytes at a time, which is eight BF16 values.
namespace draftsmith::cuda {

using bf16 = __nv_bfloat16;

constexpr unsigned kWholeWarp = 0xffffffffU;
constexpr float kLog2E = 1.44269504F;

// A typed view of a Tensor, for use as a kernel's parameter.
template <typename T>
struct Rows {
  T* data;
  int64_t stride;

  Rows(T* first, int64_t row_stride) : data(first), stride(row_stride) {}
  Rows(const Tensor& tensor) : data(reinterpret_cast<T*>(tensor.data)), stride(tensor.stride) {
    DS_CHECK(!tensor || (size_of(tensor.dtype) == sizeof(T) && !tensor.has_deferred_scales()));
  }
  __device__ T* operator[](int64_t row) const { return data + row * stride; }
  __device__ explicit operator bool() const { return data != nullptr; }
};

inline unsigned blocks_for(int64_t count, int64_t per_block = 256) {
  return static_cast<unsigned>(ceil_div(count, per_block));
}

__device__ inline int64_t global_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int warp_index() { return threadIdx.x / 32; }

// A kernel that CudaDevice::launch_early starts must call this first.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ == 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline uint32_t pack(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}
__device__ inline float low_of(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ inline float high_of(uint32_t pair) { return __uint_as_float(pair & 0xffff0000U); }

struct Float8 {
  float values[8];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

template <typename Function>
__device__ Float8 make_float8(Function element) {
  Float8 result;
#pragma unroll
  for (int i = 0; i < 8; ++i) result[i] = element(i);
  return result;
}

__device__ inline Float8 unpack(uint4 bits) {
  return {low_of(bits.x), high_of(bits.x), low_of(bits.y), high_of(bits.y),
          low_of(bits.z), high_of(bits.z), low_of(bits.w), high_of(bits.w)};
}
__device__ inline uint4 pack(const Float8& x) {
  return {pack(x[0], x[1]), pack(x[2], x[3]), pack(x[4], x[5]), pack(x[6], x[7])};
}

__device__ inline uint4 load_packed(const bf16* from) { return *reinterpret_cast<const uint4*>(from); }
__device__ inline Float8 load8(const bf16* from) { return unpack(load_packed(from)); }
__device__ inline Float8 load8(const float* from) {
  const float4 low = reinterpret_cast<const float4*>(from)[0];
  const float4 high = reinterpret_cast<const float4*>(from)[1];
  return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
}
__device__ inline Float8 load8(const __half* from) {
  const uint4 bits = *reinterpret_cast<const uint4*>(from);
  return make_float8([&](int i) { return __half2float(reinterpret_cast<const __half*>(&bits)[i]); });
}
__device__ inline void store8(__half* to, const Float8& x) {
  uint4 bits;
#pragma unroll
  for (int i = 0; i < 4; ++i) reinterpret_cast<__half2*>(&bits)[i] = __floats2half2_rn(x[2 * i], x[2 * i + 1]);
  *reinterpret_cast<uint4*>(to) = bits;
}
__device__ inline void store8(bf16* to, const Float8& x) { *reinterpret_cast<uint4*>(to) = pack(x); }
__device__ inline void store8(float* to, const Float8& x) {
  reinterpret_cast<float4*>(to)[0] = {x[0], x[1], x[2], x[3]};
  reinterpret_cast<float4*>(to)[1] = {x[4], x[5], x[6], x[7]};
}

__device__ inline float dot(const Float8& a, const Float8& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) sum += a[i] * b[i];
  return sum;
}

__device__ inline float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
__device__ inline float sigmoid(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + fast_exp2(-kLog2E * x)));
  return result;
}
__device__ inline float silu(float x) { return x * sigmoid(x); }

}  // namespace draftsmith::cuda
