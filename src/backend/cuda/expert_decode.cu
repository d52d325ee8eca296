// The experts' matmuls for a decode step of few tokens, which takes as long as reading the chosen experts does.
#include "backend/cuda/device/expert_matmul.cuh"

namespace draftsmith::cuda {
namespace {

constexpr int kWarps = 8;
// A token is one column of the narrowest mma.sync.
constexpr int kColumns = 8;
static_assert(kMaxDecodeTokens <= kColumns);

// Asks for the whole 256 bytes around the load, which other lanes and warps are about to read.
__device__ uint4 load_with_neighbours(const std::byte* from) {
  uint4 value;
  asm volatile("ld.global.nc.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from));
  return value;
}

// A thread block reads 32 rows of one assignment's expert straight into registers, and its warps split the depth. It
// serves every token that chose this expert, and the thread blocks of their later assignments leave at once.
template <bool kGated, bool kFp8, ops::Glu kGlu>
__global__ void __launch_bounds__(32 * kWarps)
    expert_decode_kernel(ExpertView view, const int32_t* experts, int top_k) {
  __shared__ int assignment_of_token[kColumns];
  __shared__ float partial_sums[kWarps][32][kColumns + 1];
  const int expert = experts[blockIdx.y];
  if (threadIdx.x < kColumns) assignment_of_token[threadIdx.x] = -1;
  __syncthreads();
  bool is_served_earlier = false;
  for (int assignment = threadIdx.x; assignment < gridDim.y; assignment += blockDim.x) {
    if (experts[assignment] != expert) continue;
    assignment_of_token[assignment / top_k] = assignment;
    is_served_earlier |= assignment < blockIdx.y;
  }
  if (__syncthreads_or(is_served_earlier)) return;

  const int first_feature = blockIdx.x * (kGated ? 16 : 32);
  const auto weight_row = [&](int strip, int row) {
    return view.weight_row<kGated>(expert, strip, first_feature + row + (kGated ? 0 : 16 * strip));
  };
  const auto x_row = [&](int token) { return kGated ? token : assignment_of_token[token]; };
  const std::byte* weights[4];

#pragma unroll
  for (int i = 0; i < 4; ++i)
    weights[i] = view.weights + weight_row(i / 2, i % 2 * 8 + lane_index() / 4) * view.weight_stride;
  const int column = lane_index() / 4;
  const std::byte* x = assignment_of_token[column] >= 0 ? view.x + x_row(column) * view.x_stride : nullptr;

  // A lane loads 16 consecutive bytes, which permutes the depth in the same way for both operands.
  Strip<kColumns> strips[2] = {};
  constexpr int kInFlight = 4;
  for (int first = 128 * warp_index(); first < view.depth; first += 64 * kWarps * kInFlight) {
    uint4 a[kInFlight][4];
    uint4 b[kInFlight];
#pragma unroll
    for (int step = 0; step < kInFlight; ++step) {
      const int offset = first + 128 * kWarps * (step / 2) + 64 * (step % 2) + lane_index() % 4 * 16;
      const auto load = [&](const std::byte* row) {
        return row != nullptr && offset < view.depth ? load_with_neighbours(row + offset) : uint4{};
      };
#pragma unroll
      for (int i = 0; i < 4; ++i) a[step][i] = load(weights[i]);
      b[step] = load(x);
    }
#pragma unroll
    for (int step = 0; step < kInFlight; ++step) {
#pragma unroll
      for (int s = 0; s < 2; ++s) {
        const uint4 upper = a[step][2 * s];
        const uint4 lower = a[step][2 * s + 1];
        multiply_add_tokens<kFp8>(strips[s].sums[0], {upper.x, lower.x, upper.y, lower.y}, b[step].x, b[step].y);
        multiply_add_tokens<kFp8>(strips[s].sums[0], {upper.z, lower.z, upper.w, lower.w}, b[step].z, b[step].w);
      }
    }
  }
#pragma unroll
  for (int s = 0; s < 2; ++s) {
    strips[s].for_each([&](float sum, int group, int element) {
      partial_sums[warp_index()][16 * s + strips[s].row(element)][strips[s].col(group, element)] = sum;
    });
  }
  __syncthreads();

  const int token = threadIdx.x / 16;
  const int row = threadIdx.x % 16;
  if (token >= kColumns || assignment_of_token[token] < 0) return;
  float sums[2] = {};
#pragma unroll
  for (int s = 0; s < 2; ++s) {
    for (int warp = 0; warp < kWarps; ++warp) sums[s] += partial_sums[warp][16 * s + row][token];
    if constexpr (kFp8) sums[s] *= view.weight_scales[weight_row(s, row)] * view.x_scales[x_row(token)];
    if constexpr (kGlu == ops::Glu::kClampedSwiGlu) sums[s] += __bfloat162float(view.bias[weight_row(s, row)]);
  }
  const auto write = [&](int feature, float value) {
    if (feature < view.features) view.out[assignment_of_token[token]][feature] = __float2bfloat16(value);
  };
  write(first_feature + row, kGated ? glu<kGlu>(sums[0], sums[1]) : sums[0]);
  if constexpr (!kGated) write(first_feature + 16 + row, sums[1]);
}

}  // namespace

void decode_expert_matmul(CudaDevice& gpu, const ExpertMatmul& matmul, const Tensor& experts) {
  const dim3 grid{blocks_for(matmul.out.cols, matmul.gated ? 16 : 32), static_cast<unsigned>(experts.size())};
  gpu.launch(DS_EXPERT_KERNEL(expert_decode_kernel, matmul), {grid, 32 * kWarps}, ExpertView(matmul),
             experts.row<int32_t>(), experts.cols);
}

}  // namespace draftsmith::cuda
