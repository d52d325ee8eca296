#pragma once

#include "backend/cuda/device/glu.cuh"
#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/tile.cuh"
#include "backend/cuda/device/vector.cuh"
#include "backend/cuda/experts.h"

// The experts' kernels compute the transposed product, weights · xᵀ. Tokens are then the narrow side of each
// tensor-core instruction, so an expert's rows are padded to a multiple of 16 and not of 128.
namespace draftsmith::cuda {

// A typed view of an ExpertMatmul. Depth is counted in bytes, since tensor cores lay out BF16 and FP8 operands alike.
struct ExpertView {
  const std::byte* x;
  int64_t x_stride;
  const float* x_scales;
  const int32_t* x_rows;
  const std::byte* weights;
  int64_t weight_stride;
  const float* weight_scales;
  int depth;
  int features;
  Rows<bf16> out;
  const ExpertTile* tiles;
  const int32_t* tile_count;
  const bf16* bias;

  explicit ExpertView(const ExpertMatmul& op)
      : x(op.x.data),
        x_stride(op.x.stride * size_of(op.x.dtype)),
        x_scales(op.x.scales),
        x_rows(op.x_rows.row<int32_t>()),
        weights(op.weights.data),
        weight_stride(op.weights.stride * size_of(op.x.dtype)),
        weight_scales(op.weights.scales),
        depth(static_cast<int>(op.x.cols * size_of(op.x.dtype))),
        features(static_cast<int>(op.out.cols)),
        out(op.out),
        tiles(op.tiles.row<ExpertTile>()),
        tile_count(op.tile_count.row<int32_t>()),
        bias(op.bias.row<bf16>()) {}

  __device__ int x_row(int row) const { return x_rows != nullptr ? x_rows[row] : row; }
  // A feature past the end reads the last one's row. In a gated matmul, `half` is 0 for the gate and 1 for up.
  template <bool kGated>
  __device__ int weight_row(int expert, int half, int feature) const {
    return (kGated ? 2 * expert + half : expert) * features + min(feature, features - 1);
  }
};

// Walks a thread block's share of the work: pairs of a tile and kFeatures features. Neighbouring thread blocks work on
// the same expert, so its weights and tokens are read from memory once and then from the L2 cache.
template <int kFeatures>
class ExpertWork {
 public:
  __device__ explicit ExpertWork(const ExpertView& view)
      : per_tile_((view.features + kFeatures - 1) / kFeatures),
        count_(*view.tile_count * per_tile_),
        index_(blockIdx.x) {}

  __device__ bool is_left() const { return index_ < count_; }
  __device__ void advance() { index_ += gridDim.x; }
  // Once no work is left, this returns the last tile.
  __device__ ExpertTile tile(const ExpertView& view) const { return view.tiles[min(index_, count_ - 1) / per_tile_]; }
  __device__ int first_feature() const { return index_ % per_tile_ * kFeatures; }

 private:
  int per_tile_;
  int count_;
  int index_;
};

// Expands to the instance of a kernel template<bool kGated, bool kFp8, ops::Glu kGlu> that an ExpertMatmul needs.
#define DS_EXPERT_KERNEL(kernel, op) \
  ((op).x.dtype == DType::kFP8 ? DS_EXPERT_KERNEL_IN(kernel, op, true) : DS_EXPERT_KERNEL_IN(kernel, op, false))
#define DS_EXPERT_KERNEL_IN(kernel, op, fp8)                               \
  (!(op).gated                     ? kernel<false, fp8, ops::Glu::kSwiGlu> \
   : (op).glu == ops::Glu::kSwiGlu ? kernel<true, fp8, ops::Glu::kSwiGlu>  \
   : (op).glu == ops::Glu::kGeGlu  ? kernel<true, fp8, ops::Glu::kGeGlu>   \
                                   : kernel<true, fp8, ops::Glu::kClampedSwiGlu>)

// Adds a matmul of 16 features by 8 tokens over 32 bytes of depth.
template <bool kFp8>
__device__ void multiply_add_tokens(float (&sums)[4], const Fragment& a, uint32_t b0, uint32_t b1) {
#define DS_MMA(shape_and_types)                                                                                  \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                               \
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b0), "r"(b1))
  if constexpr (!kFp8) {
    DS_MMA("m16n8k16.row.col.f32.bf16.bf16");
  } else {
#if __CUDA_ARCH__ >= 890
    DS_MMA("m16n8k32.row.col.f32.e4m3.e4m3");
#else
    __trap();
#endif
  }
#undef DS_MMA
}

// Scales a warp's two strips of features by tokens, applies the GLU if kGated, and writes them as tokens by features.
// If kGated, the strips are the gate and up rows of the same 16 features. Otherwise they alternate in eights over 32.
template <bool kGated, bool kFp8, ops::Glu kGlu, int kTokens>
class ExpertOutput {
 public:
  static constexpr int kFeatures = kGated ? 16 : 32;
  static constexpr int kStagingBytes = 32 * kFeatures * sizeof(bf16);

  // The scales and biases are loaded here, so that they arrive while the matmul runs.
  __device__ ExpertOutput(const ExpertView& view, const ExpertTile& tile, int feature)
      : tile_(tile), feature_(feature) {
    if constexpr (kHasBias) {
#pragma unroll
      for (int strip = 0; strip < 2; ++strip) {
        const auto bias = [&](int row) { return view.bias[view.weight_row<true>(tile.expert, strip, feature + row)]; };
        biases_[strip] = {bias(lane_index() / 4), bias(lane_index() / 4 + 8)};
      }
    }
    if constexpr (kFp8) {
#pragma unroll
      for (int batch = 0; batch < kTokens / 32; ++batch) {
        const int token = 32 * batch + lane_index();
        token_scales_[batch] = token < tile.rows ? view.x_scales[view.x_row(tile.first + token)] : 0;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = lane_index() / 4 + (kGated ? i % 2 * 8 : i / 2 * 8 + i % 2 * 16);
        weight_scales_[i / 2][i % 2] = view.weight_scales[view.weight_row<kGated>(tile.expert, i / 2, feature + row)];
      }
    }
  }

  // store_transposed(slot, matrices) must write row r of the transpose of matrix m to the address slot(m, r).
  template <typename Store>
  __device__ void write(const ExpertView& view, const Strip<kTokens> (&strips)[2], uint32_t staging,
                        Store store_transposed) const {
    // A Fragment holds kParts matrices side by side for each of 4 / kParts groups of eight tokens.
    constexpr int kParts = kFeatures / 8;
    const auto slot = [](int matrix, int row) { return (matrix * 8 + (row ^ matrix % kParts * (8 / kParts))) * 16; };
    const int token = lane_index() / kParts;
    const int part = lane_index() % kParts;
    const bool is_real_feature = feature_ + 8 * part < view.features;
    bf16* out = view.out[tile_.first + token] + feature_ + 8 * part;
#pragma unroll
    for (int batch = 0; batch < kTokens / 32; ++batch) {
      if (32 * batch >= tile_.rows) break;
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        Fragment matrices;
#pragma unroll
        for (int m = 0; m < 4; ++m)
          matrices.pairs[m] = finish_pair(strips, 4 * batch + (4 * i + m) / kParts, m % kParts);
        store_transposed([&](int matrix, int row) { return staging + 512 * i + slot(matrix, row); }, matrices);
      }
      __syncwarp();
      uint4 values[kParts];
#pragma unroll
      for (int i = 0; i < kParts; ++i)
        values[i] = *shared_pointer<const uint4>(staging + 512 * i + slot(token / 8 * kParts + part, token % 8));
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const int first = 32 * batch + i * (32 / kParts);
        if (is_real_feature && first + token < tile_.rows)
          *reinterpret_cast<uint4*>(out + first * view.out.stride) = values[i];
      }
    }
  }

 private:
  static constexpr bool kHasBias = kGlu == ops::Glu::kClampedSwiGlu;

  // Returns this lane's two tokens of a group, for its feature among the eight of `part`.
  __device__ uint32_t finish_pair(const Strip<kTokens> (&strips)[2], int group, int part) const {
    float results[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float token_scale =
          kFp8 ? __shfl_sync(kWholeWarp, token_scales_[group / 4], Strip<32>::col(group % 4, i)) : 1;
      const auto scaled = [&](int strip, int half) {
        const float sum = strips[strip].sums[group][2 * half + i];
        const float product = kFp8 ? sum * weight_scales_[strip][half] * token_scale : sum;
        return kHasBias ? product + __bfloat162float(half == 0 ? biases_[strip].x : biases_[strip].y) : product;
      };
      results[i] = kGated ? glu<kGlu>(scaled(0, part), scaled(1, part)) : scaled(part % 2, part / 2);
    }
    return pack(results[0], results[1]);
  }

  ExpertTile tile_;
  int feature_;
  float token_scales_[kTokens / 32];  // lane j has token j of each 32
  float weight_scales_[2][2];
  __nv_bfloat162 biases_[2];
};

}  // namespace draftsmith::cuda
