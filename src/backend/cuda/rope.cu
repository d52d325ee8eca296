#include <algorithm>

#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/device/scaled_rows.cuh"
#include "ops/rope.h"

namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(256) table_kernel(const int32_t* positions, const float* frequencies, int rows,
                                                    int half, float scale, float growth, int period, Rows<float> out) {
  const int64_t row = global_thread() / half;
  const int pair = global_thread() % half;
  if (row >= rows) return;
  float sin;
  float cos;
  sincosf(static_cast<float>(positions[row]) * frequencies[pair], &sin, &cos);
  if (growth != 0) scale *= 1 + growth * log1pf(static_cast<float>(positions[row] / period));
  out[row][pair] = scale * cos;
  out[row][half + pair] = scale * sin;
}

void rope_table(CudaDevice& gpu, const ops::RopeTable& op) {
  gpu.launch(table_kernel, {blocks_for(op.out.size() / 2)}, op.positions.row<int32_t>(), op.frequencies.row<float>(),
             op.out.rows, op.frequencies.cols, op.scale, op.growth, op.period, op.out);
}

// `lanes` neighbouring threads share a head.
struct Heads {
  const float* weight;
  Rows<const float> table;
  float epsilon;
  int count;  // rows · heads
  int per_row;
  int dim;
  int half_rotated;
  int lanes;

  Heads(const Tensor& input, int64_t head_dim, const Tensor& norm_weight, float norm_epsilon, const Tensor& rope_table,
        int per_lane = 8)
      : weight(norm_weight.row<float>()),
        table(rope_table),
        epsilon(norm_epsilon),
        count(input.size() / head_dim),
        per_row(input.cols / head_dim),
        dim(head_dim),
        half_rotated(rope_table.cols / 2),
        lanes(lanes_for_head(head_dim * 8 / per_lane)) {}

  __host__ __device__ int per_block() const { return kThreads / lanes; }
  __device__ int first_dim() const { return (threadIdx.x & (lanes - 1)) * 8; }
  __device__ float mean(float sum) const { return __fdividef(reduce_lanes(sum, lanes, Sum()), dim); }

  // A direction of −1 applies the transpose. Threads swap paired dimensions through shared memory, four at a time.
  __device__ Float8 rotate(Float8 values, int row, float direction) const {
    __shared__ float4 exchange[2][kThreads];
    __syncwarp();
    exchange[0][threadIdx.x] = {values[0], values[1], values[2], values[3]};
    exchange[1][threadIdx.x] = {values[4], values[5], values[6], values[7]};
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
      const int own = first_dim() + i;
      if (own >= 2 * half_rotated) continue;
      const bool in_first_half = own < half_rotated;
      const int pair = in_first_half ? own : own - half_rotated;
      const int other = in_first_half ? own + half_rotated : pair;
      const float4 partner = exchange[other / 4 % 2][(threadIdx.x & -lanes) + other / 8];
      const float4 cos = *reinterpret_cast<const float4*>(table[row] + pair);
      const float4 sin = *reinterpret_cast<const float4*>(table[row] + half_rotated + pair);
      const float sign = in_first_half ? -direction : direction;
      values[i] = values[i] * cos.x + sign * partner.x * sin.x;
      values[i + 1] = values[i + 1] * cos.y + sign * partner.y * sin.y;
      values[i + 2] = values[i + 2] * cos.z + sign * partner.z * sin.z;
      values[i + 3] = values[i + 3] * cos.w + sign * partner.w * sin.w;
    }
    return values;
  }
};

struct Place {
  int row;
  int col;
  bool active;

  __device__ Place(const Heads& heads, int first_head) {
    const int head = first_head + threadIdx.x / heads.lanes;
    active = head < heads.count && heads.first_dim() < heads.dim;
    row = active ? head / heads.per_row : 0;
    col = active ? head % heads.per_row * heads.dim + heads.first_dim() : 0;
  }
  template <typename T>
  __device__ uint4 load(const Rows<T>& from) const {
    return active ? load_packed(from[row] + col) : uint4{};
  }
};

template <bool kScaled>
__global__ void __launch_bounds__(kThreads) forward_kernel(Heads heads, ScaledRows<kScaled> input, Rows<bf16> out) {
  await_earlier_kernels();
  const Place place(heads, blockIdx.x * heads.per_block());
  Float8 x = place.active ? input.load(place.row, place.col) : Float8{};
  if (heads.weight != nullptr) {
    const Float8 weight = load8(heads.weight + min(heads.first_dim(), heads.dim - 8));
    const float factor = rsqrtf(heads.mean(dot(x, x)) + heads.epsilon);
    x = make_float8([&](int i) { return x[i] * factor * weight[i]; });
  }
  x = heads.rotate(x, place.row, 1);
  if (place.active) store8(out[place.row] + place.col, x);
}

// A lane holds eight of the pairs that RoPE rotates, or sixteen values that RoPE does not touch. Lanes therefore
// exchange no values, and one warp covers a head of 512. The table is optional here.
template <bool kScaled>
__global__ void __launch_bounds__(kThreads)
    pairs_kernel(Heads heads, bool normalises, ScaledRows<kScaled> input, Rows<bf16> out) {
  await_earlier_kernels();
  const int head = blockIdx.x * heads.per_block() + threadIdx.x / heads.lanes;
  const bool active = head < heads.count && heads.first_dim() < heads.dim / 2;
  const bool rotates = heads.first_dim() < heads.half_rotated;
  const int dim = heads.first_dim() + (rotates ? 0 : heads.half_rotated);
  const int gap = rotates ? heads.half_rotated : heads.dim / 2 - heads.half_rotated;
  const int row = head / heads.per_row;
  const int col = head % heads.per_row * heads.dim + dim;
  Float8 low = active ? input.load(row, col) : Float8{};
  Float8 high = active ? input.load(row, col + gap) : Float8{};
  const float factor = normalises ? rsqrtf(heads.mean(dot(low, low) + dot(high, high)) + heads.epsilon) : 1;
  if (!active) return;
  const auto normalise = [&](Float8& x, int first) {
    const Float8 weight = heads.weight != nullptr ? load8(heads.weight + first) : make_float8([](int) { return 1.0F; });
    x = make_float8([&](int i) { return x[i] * factor * weight[i]; });
  };
  normalise(low, dim);
  normalise(high, gap + dim);
  if (rotates) {
    const Float8 cos = load8(heads.table[row] + dim);
    const Float8 sin = load8(heads.table[row] + gap + dim);
    const Float8 rotated_low = make_float8([&](int i) { return low[i] * cos[i] - high[i] * sin[i]; });
    high = make_float8([&](int i) { return high[i] * cos[i] + low[i] * sin[i]; });
    low = rotated_low;
  }
  store8(out[row] + col, low);
  store8(out[row] + col + gap, high);
}

void run_by_pairs(CudaDevice& gpu, const ops::HeadNormRope& op, bool normalises) {
  CudaDevice::require_at_most(512, op.head_dim, "a head's width");
  const Heads heads(op.x, op.head_dim, op.weight, op.epsilon, op.table, 16);
  const auto launch = [&](auto kernel) {
    gpu.launch_early(kernel, {blocks_for(heads.count, heads.per_block()), kThreads}, heads, normalises, op.x, op.out);
  };
  op.x.has_deferred_scales() ? launch(pairs_kernel<true>) : launch(pairs_kernel<false>);
}

void head_norm(CudaDevice& gpu, const ops::HeadNorm& op) {
  run_by_pairs(gpu, {.x = op.x, .head_dim = op.head_dim, .epsilon = op.epsilon, .out = op.x.without_scales()}, true);
}

void head_norm_rope(CudaDevice& gpu, const ops::HeadNormRope& op) {
  if (op.table.cols % 16 == 0 && op.head_dim % 16 == 0) return run_by_pairs(gpu, op, static_cast<bool>(op.weight));
  const Heads heads(op.x, op.head_dim, op.weight, op.epsilon, op.table);
  const auto launch = [&](auto kernel) {
    gpu.launch_early(kernel, {blocks_for(heads.count, heads.per_block()), kThreads}, heads, op.x, op.out);
  };
  op.x.has_deferred_scales() ? launch(forward_kernel<true>) : launch(forward_kernel<false>);
}

__global__ void __launch_bounds__(kThreads, 3)
    backward_kernel(Heads heads, Rows<const bf16> input, Rows<bf16> gradient, Rows<float> partial_d_weight) {
  const Float8 weight = load8(heads.weight + min(heads.first_dim(), heads.dim - 8));
  Float8 d_weight{};
  const int turn = gridDim.x * heads.per_block();
  // Each iteration prefetches the next head.
  Place next(heads, blockIdx.x * heads.per_block());
  uint4 next_x = next.load(input);
  uint4 next_gradient = next.load(gradient);
  for (int first = blockIdx.x * heads.per_block(); first < heads.count; first += turn) {
    const Place place = next;
    const Float8 x = unpack(next_x);
    const Float8 d_rotated = unpack(next_gradient);
    next = Place(heads, first + turn);
    next_x = next.load(input);
    next_gradient = next.load(gradient);
    const Float8 d_normed = heads.rotate(d_rotated, place.row, -1);
    const Float8 d_unit = make_float8([&](int i) { return d_normed[i] * weight[i]; });
    const float factor = rsqrtf(heads.mean(dot(x, x)) + heads.epsilon);
    const float along_x = heads.mean(dot(d_unit, x)) * factor * factor;
    d_weight = make_float8([&](int i) { return d_weight[i] + d_normed[i] * x[i] * factor; });
    if (place.active)
      store8(gradient[place.row] + place.col,
             make_float8([&](int i) { return factor * (d_unit[i] - along_x * x[i]); }));
  }
  __shared__ __align__(16) float of_thread[kThreads * 8];
  store8(of_thread + threadIdx.x * 8, d_weight);
  __syncthreads();
  if (threadIdx.x >= heads.dim) return;
  float sum = 0;
  for (int i = threadIdx.x; i < kThreads * 8; i += heads.lanes * 8) sum += of_thread[i];
  partial_d_weight[blockIdx.x][threadIdx.x] = sum;
}

void head_norm_rope_backward(CudaDevice& gpu, const ops::HeadNormRopeBackward& op) {
  const Heads heads(op.x, op.weight.cols, op.weight, op.epsilon, op.table);
  const unsigned blocks = std::min<unsigned>(blocks_for(heads.count, heads.per_block()), 3 * gpu.multiprocessors());
  const Tensor partial = gpu.arena().alloc(DType::kF32, blocks, heads.dim);
  gpu.launch(backward_kernel, {blocks, kThreads}, heads, op.x, op.gradient, partial);
  add_column_sums(gpu, partial, op.d_weight);
}

}  // namespace

void register_rope(Device& device) {
  device.register_op(rope_table);
  device.register_op(head_norm);
  device.register_op(head_norm_rope);
  device.register_op(head_norm_rope_backward);
}

}  // namespace draftsmith::cuda
