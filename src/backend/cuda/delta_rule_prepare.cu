#include <cmath>

#include "backend/cuda/device/delta_rule.cuh"

namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 128;

constexpr int kWarps = kThreads / 32;
constexpr int kSquares = kChunk / 16;

// The padding of these arrays avoids bank conflicts.
using DiagonalSquares = float[kSquares][16][20];
struct alignas(16) PrepareMemory {
  union {
    std::byte tiles[2 * HeadTile::kBytes];
    struct {
      float gram[kChunk][kChunk + 8];     // of unit vectors: K Kᵀ below the diagonal, and K Qᵀ on and above it
      DiagonalSquares diagonals[kWarps];  // of each warp's inverse, transposed
    };
  };
  float inverse_lengths[2][kChunk];  // of k and q
  float log2_decay[kWarps][kChunk];  // G in base 2, for each warp's head
  float beta[kWarps][kChunk];
};

// Each lane takes two neighbouring tokens.
__device__ void compute_gates(const DeltaRule& p, int head, int first_row, int rows, float* log2_decay, float* beta) {
  const int first = 2 * lane_index();
  const int own_rows[2] = {first_row + min(first, rows - 1), first_row + min(first + 1, rows - 1)};
  const float a_log = p.a_log[head];
  const float dt_bias = p.dt_bias[head];
  const bf16 times[2] = {p.a[own_rows[0]][head], p.a[own_rows[1]][head]};
  const bf16 openings[2] = {p.b[own_rows[0]][head], p.b[own_rows[1]][head]};
  float steps[2];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float is_real = first + i < rows ? 1 : 0;
    const float time = __bfloat162float(times[i]) + dt_bias;
    beta[first + i] = is_real * sigmoid(__bfloat162float(openings[i]));
    // A token's decay is clamped at 2^−32. That forgets as thoroughly as anything smaller, and a bounded running sum
    // keeps its differences accurate.
    steps[i] = is_real * fmaxf(-kLog2E * expf(a_log) * (time > 20 ? time : log1pf(expf(time))), -32);
  }
  float sum = steps[0] + steps[1];
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const float earlier = __shfl_up_sync(kWholeWarp, sum, distance);
    if (lane_index() >= distance) sum += earlier;
  }
  log2_decay[first] = sum - steps[1];
  log2_decay[first + 1] = sum;
  __syncwarp();
}

__device__ float2 load_pair(const float* from) { return *reinterpret_cast<const float2*>(from); }

// Each lane solves for one column of a diagonal square's inverse, by forward substitution.
__device__ void invert_diagonal_squares(const PrepareMemory& memory, const float* beta, DiagonalSquares& out) {
  const int col = lane_index() % 16;
#pragma unroll 1
  for (int square = lane_index() / 16; square < kSquares; square += 2) {
    const int first = 16 * square;
    const Float8 betas[2] = {load8(beta + first), load8(beta + first + 8)};
    Float8 inverse[2];
#pragma unroll
    for (int row = 0; row < 16; ++row) {
      const Float8 kk[2] = {load8(&memory.gram[first + row][first]), load8(&memory.gram[first + row][first + 8])};
      float sum = 0;
#pragma unroll
      for (int m = 0; m < row; ++m) sum += kk[m / 8][m % 8] * inverse[m / 8][m % 8];
      inverse[row / 8][row % 8] = row == col ? 1 : -betas[row / 8][row % 8] * sum;
    }
    store8(out[square][col], inverse[0]);
    store8(out[square][col] + 8, inverse[1]);
  }
  __syncwarp();
}

// out += a · b, where b(depth, col) gives two neighbouring depths. Similar keys make the inverse's sums cancel, so each
// operand is split into two TF32 parts, for nearly FP32's precision (Ootomo and Yokota, 2022, arXiv:2203.03341).
template <typename Right>
__device__ void add_square_matmul(Strip<16>& out, const Strip<16>& a, Right b) {
  const auto high = [](float2 x) {
    const auto cut = [](float value) { return __uint_as_float(__float_as_uint(value) & 0xffffe000U); };
    return float2{cut(x.x), cut(x.y)};
  };
  const auto low = [&](float2 x) { return float2{x.x - high(x).x, x.y - high(x).y}; };
#pragma unroll
  for (int step = 0; step < 2; ++step) {
    const float2 first_row{a.sums[step][0], a.sums[step][1]};
    const float2 second_row{a.sums[step][2], a.sums[step][3]};
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      const float2 column = b(a.col(step, 0), 8 * group + a.row(0));
      multiply_add_tf32(out.sums[group], low(first_row), low(second_row), high(column));
      multiply_add_tf32(out.sums[group], high(first_row), high(second_row), low(column));
      multiply_add_tf32(out.sums[group], high(first_row), high(second_row), high(column));
    }
  }
}

// Writes square (i, j) of T and of P. `inverse` is that square of the inverse, transposed.
__device__ void write_squares(const PrepareMemory& memory, const float* log2_decay, const float* beta,
                              const Strip<16>& inverse, int i, int j, ChunkRecord& record) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int col = 16 * j + inverse.row(2 * half);
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      const int row = 16 * i + inverse.col(group, 0);
      const float2 gates = load_pair(log2_decay + row);
      const float2 qk = load_pair(&memory.gram[col][row]);
      const float2 decay{row >= col ? fast_exp2(gates.x - log2_decay[col]) : 0,
                         row + 1 >= col ? fast_exp2(gates.y - log2_decay[col]) : 0};
      const auto write = [&](Triangle& triangle, float first, float second) {
        reinterpret_cast<uint32_t*>(triangle.entries[Triangle::square(i, j)] + 16 * group + 8 * half)[lane_index()] =
            pack(decay.x * first, decay.y * second);
      };
      write(record.t, inverse.sums[group][2 * half] * beta[col], inverse.sums[group][2 * half + 1] * beta[col]);
      write(record.p, qk.x, qk.y);
    }
  }
}

// A warp inverts I + β ⊙ L in squares of 16: X_ij = −X_ii · β_i ⊙ Σ_k L_ik X_kj, for j ≤ k < i. It holds the
// transposes, so that each result is the left operand of the next matmul, and is already in a Triangle's order.
__device__ void write_record(PrepareMemory& memory, ChunkRecord& record) {
  const float* log2_decay = memory.log2_decay[warp_index()];
  const float* beta = memory.beta[warp_index()];
  DiagonalSquares& diagonal = memory.diagonals[warp_index()];
  invert_diagonal_squares(memory, beta, diagonal);
  Strip<16> column[kSquares] = {};
#pragma unroll 1
  for (int j = 0; j < kSquares; ++j) {
#pragma unroll
    for (int i = 0; i < kSquares; ++i) {
      if (i < j) continue;
      if (i == j) {
        column[i].for_each([&](float& x, int group, int element) {
          x = diagonal[i][Strip<16>::row(element)][Strip<16>::col(group, element)];
        });
      } else {
        Strip<16> sum{};
#pragma unroll
        for (int k = 0; k < i; ++k) {
          if (k < j) continue;
          add_square_matmul(sum, column[k],
                            [&](int depth, int col) { return load_pair(&memory.gram[16 * i + col][16 * k + depth]); });
        }
        sum.for_each([&](float& x, int group, int element) { x *= -beta[16 * i + Strip<16>::col(group, element)]; });
        column[i] = {};
        add_square_matmul(column[i], sum, [&](int depth, int col) {
          return float2{diagonal[i][depth][col], diagonal[i][depth + 1][col]};
        });
      }
      write_squares(memory, log2_decay, beta, column[i], i, j, record);
    }
  }
  for (int token = lane_index(); token < kChunk; token += 32) {
    const float so_far = fast_exp2(log2_decay[token]);
    record.key_factor[token] = so_far * memory.inverse_lengths[0][token];
    record.query_factor[token] = so_far * memory.inverse_lengths[1][token];
    record.carry_factor[token] =
        fast_exp2(log2_decay[kChunk - 1] - log2_decay[token]) * memory.inverse_lengths[0][token];
    if (token == kChunk - 1) record.decay = so_far;
  }
}

// A thread block handles one chunk of one key head, since all value heads of that key head share K Kᵀ and Q Kᵀ.
__global__ void __launch_bounds__(kThreads, 5) prepare_kernel(const __grid_constant__ DeltaRule p) {
  const int slot = blockIdx.x / p.key_heads;
  const int key_head = blockIdx.x % p.key_heads;
  int document = 0;
  for (int beyond = p.documents; beyond - document > 1;) {
    const int middle = (document + beyond) / 2;
    (p.first_slot(middle) <= slot ? document : beyond) = middle;
  }
  const int first_row = p.offsets[document] + (slot - p.first_slot(document)) * kChunk;
  const int rows = min(kChunk, p.offsets[document + 1] - first_row);
  if (rows <= 0) return;

  PrepareMemory& memory = *shared_pointer<PrepareMemory>(dynamic_shared_memory());
  const HeadTile k{dynamic_shared_memory()};
  const HeadTile q = k + 1;
  k.load<kThreads>(p.k[first_row] + key_head * p.key_dim, p.k.stride, rows, p.key_dim);
  q.load<kThreads>(p.q[first_row] + key_head * p.key_dim, p.q.stride, rows, p.key_dim);
  // Each warp takes one value head at a time. The first one's gates are computed while the tiles load.
  const int sharing = p.value_heads / p.key_heads;
  const auto gates_of = [&](int index) {
    compute_gates(p, key_head * sharing + index, first_row, rows, memory.log2_decay[warp_index()],
                  memory.beta[warp_index()]);
  };
  if (warp_index() < sharing) gates_of(warp_index());
  wait_for_block_copies();

  const int which = threadIdx.x / kChunk;
  float squares = 0;
#pragma unroll
  for (int index = 0; index < kHeadDim / 8; ++index) {
    const Float8 x = unpack(*shared_pointer<const uint4>((k + which).chunk(threadIdx.x % kChunk, index)));
    squares += dot(x, x);
  }
  memory.inverse_lengths[which][threadIdx.x % kChunk] =
      rsqrtf((squares + ops::GatedDeltaRule::kEpsilon) * (which == 1 ? p.key_dim : 1));

  Strip<kChunk> with_keys[1];
  Strip<kChunk> with_queries[1];
  multiply_by_transposed(with_keys, k, warp_index() * 16, k);
  multiply_by_transposed(with_queries, k, warp_index() * 16, q);
  __syncthreads();
  with_keys[0].for_each([&](float& sum, int group, int element) {
    const int row = warp_index() * 16 + Strip<kChunk>::row(element);
    const int col = Strip<kChunk>::col(group, element);
    sum = memory.inverse_lengths[0][row] *
          (col < row ? sum * memory.inverse_lengths[0][col]
                     : with_queries[0].sums[group][element] * memory.inverse_lengths[1][col]);
  });
  with_keys[0].for_each([&](float sum, int group, int element) {
    memory.gram[warp_index() * 16 + Strip<kChunk>::row(element)][Strip<kChunk>::col(group, element)] = sum;
  });
  __syncthreads();

  for (int index = warp_index(); index < sharing; index += kWarps) {
    if (index >= kWarps) gates_of(index);
    write_record(memory, p.record(slot, key_head * sharing + index));
  }
}

}  // namespace

DeltaRule DeltaRule::of(const ops::GatedDeltaRule& op) {
  CudaDevice::require_at_most(kHeadDim, op.key_dim, "linear_key_head_dim");
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  return {op.q,
          op.k,
          op.v,
          op.a,
          op.b,
          op.out,
          op.a_log.row<float>(),
          op.dt_bias.row<float>(),
          op.document_offsets.row<int32_t>(),
          op.sequence_slots.row<ops::SequenceSlot>(),
          op.states,
          narrow(op.documents()),
          narrow(op.key_heads()),
          narrow(op.value_heads()),
          narrow(op.key_dim),
          narrow(op.value_dim())};
}

DeltaRule DeltaRule::prepare(CudaDevice& gpu, const ops::GatedDeltaRule& op) {
  const int64_t slots = op.q.rows / kChunk + op.documents();
  DeltaRule p = of(op);
  p.records = gpu.arena().alloc(DType::kF32, slots * op.value_heads(), sizeof(ChunkRecord) / 4).row<ChunkRecord>();
  gpu.launch(prepare_kernel, {static_cast<unsigned>(slots * p.key_heads), kThreads, sizeof(PrepareMemory)}, p);
  return p;
}

}  // namespace draftsmith::cuda
