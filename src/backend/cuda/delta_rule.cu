#include <cmath>

#include "backend/cuda/device/mma.cuh"
#include "ops/delta_net.h"

// The gated delta rule in chunks of 64 tokens. With G the running sum of the gates in a chunk and D_ij = e^(G_i − G_j)
// for i ≥ j, a chunk maps its values V and the state S before it to
//   V' = T (V − e^G ⊙ K S),   O = e^G ⊙ Q S + P V',   S ← e^(G_last) S + Kᵀ (e^(G_last − G) ⊙ V'),
// where P = D ⊙ Q Kᵀ and T = (D ⊙ (I + β ⊙ strictLower(K Kᵀ))⁻¹) diag(β). The gates stay outside the inverse, so only
// differences that are at most 0 are exponentiated. The first kernel makes T and P for all chunks at once; the second
// walks each document. Q and K are never normalised in memory: their lengths are folded into the factors.
namespace draftsmith::cuda {
namespace {

constexpr int kChunk = 64;
constexpr int kKeyDim = 128;  // a narrower head is padded with zeros
constexpr int kSlice = 64;    // value dimensions a block of the second kernel
constexpr int kThreads = 128;

using KeyTile = Tile<kChunk, kKeyDim>;
using ValueTile = Tile<kChunk, kSlice>;

// The ten 16 by 16 squares on and below the diagonal. In a square, entry j + 16 h holds rows 8 h to 8 h + 7 of column
// j, so that lane l of ldmatrix reads entry l.
struct Triangle {
  uint4 entries[10][32];

  __device__ static constexpr int square(int row_step, int col_step) {
    return row_step * (row_step + 1) / 2 + col_step;
  }
};

struct ChunkRecord {
  Triangle t;
  Triangle p;
  float key_factor[kChunk];    // e^G / |k|
  float query_factor[kChunk];  // e^G / (|q| sqrt(key_dim))
  float carry_factor[kChunk];  // e^(G_last − G) / |k|
  float decay;                 // e^(G_last)
};

struct DeltaRule {
  Rows<const bf16> q, k, v, a, b;
  Rows<bf16> out;
  const float* a_log;
  const float* dt_bias;
  const int32_t* offsets;
  ChunkRecord* records;  // [slots, value heads]
  int documents, key_heads, value_heads, key_dim, value_dim;

  // Chunks start with their document. This numbers them without a table, leaving at most one slot a document unused.
  __device__ int first_slot(int document) const { return offsets[document] / kChunk + document; }
  __device__ ChunkRecord& record(int slot, int head) const { return records[int64_t{slot} * value_heads + head]; }
};

struct PrepareMemory {
  union {
    std::byte tiles[2 * KeyTile::kBytes];
    float products[2][kChunk][kChunk + 4];  // K Kᵀ and Q Kᵀ, of unit vectors
  };
  float inverse_lengths[2][kChunk];  // of k and q
  float log2_decay[4][kChunk];       // G, for each warp's head
  float beta[4][kChunk];
};

__device__ void compute_gates(const DeltaRule& p, int head, int first_row, int rows, float* log2_decay, float* beta) {
  const float rate = -kLog2E * expf(p.a_log[head]);
  float carried = 0;
  __syncwarp();
#pragma unroll
  for (int first = 0; first < kChunk; first += 32) {
    const int token = first + lane_index();
    const int row = first_row + min(token, rows - 1);
    const float time = __bfloat162float(p.a[row][head]) + p.dt_bias[head];
    beta[token] = token < rows ? sigmoid(__bfloat162float(p.b[row][head])) : 0;
    // 2^−32 forgets as thoroughly as anything smaller, and a bounded sum keeps its differences accurate.
    float sum = token < rows ? fmaxf(rate * (time > 20 ? time : log1pf(expf(time))), -32) : 0;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const float earlier = __shfl_up_sync(kWholeWarp, sum, distance);
      if (lane_index() >= distance) sum += earlier;
    }
    log2_decay[token] = carried + sum;
    carried += __shfl_sync(kWholeWarp, sum, 31);
  }
  __syncwarp();
}

// A lane solves for column kFirst + lane of the inverse by substitution, in FP32, and writes that column of T and P.
template <int kFirst>
__device__ void write_columns(const PrepareMemory& memory, const float* log2_decay, const float* beta,
                              ChunkRecord& record) {
  const int col = kFirst + lane_index();
  float inverse[kChunk - kFirst];
#pragma unroll
  for (int first = kFirst; first < kChunk; first += 8) {
    const Float8 betas = load8(beta + first);
    const Float8 decays = load8(log2_decay + first);
    Float8 t;
    Float8 p;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = first + i;
      float sum = 0;
#pragma unroll
      for (int m = kFirst; m < row; m += 4) {
        const float4 kk = *reinterpret_cast<const float4*>(&memory.products[0][row][m]);
        sum += kk.x * inverse[m - kFirst];
        if (m + 1 < row) sum += kk.y * inverse[m + 1 - kFirst];
        if (m + 2 < row) sum += kk.z * inverse[m + 2 - kFirst];
        if (m + 3 < row) sum += kk.w * inverse[m + 3 - kFirst];
      }
      inverse[row - kFirst] = row == col ? 1 : -betas[i] * sum;
      const float decay = row >= col ? fast_exp2(decays[i] - log2_decay[col]) : 0;
      t[i] = decay * inverse[row - kFirst] * beta[col];
      p[i] = decay * memory.products[1][row][col];
    }
    if (first / 16 >= col / 16) {
      const int square = Triangle::square(first / 16, col / 16);
      record.t.entries[square][first % 16 * 2 + col % 16] = pack(t);
      record.p.entries[square][first % 16 * 2 + col % 16] = pack(p);
    }
  }
  const float so_far = fast_exp2(log2_decay[col]);
  record.key_factor[col] = so_far * memory.inverse_lengths[0][col];
  record.query_factor[col] = so_far * memory.inverse_lengths[1][col];
  record.carry_factor[col] = fast_exp2(log2_decay[kChunk - 1] - log2_decay[col]) * memory.inverse_lengths[0][col];
  if (col == kChunk - 1) record.decay = so_far;
}

// A block takes a chunk of one key head, whose products all its value heads share.
__global__ void __launch_bounds__(kThreads, 4) prepare_kernel(const __grid_constant__ DeltaRule p) {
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
  const KeyTile k{dynamic_shared_memory()};
  const KeyTile q = k + 1;
  k.load<kThreads>(p.k[first_row] + key_head * p.key_dim, p.k.stride, rows, p.key_dim);
  q.load<kThreads>(p.q[first_row] + key_head * p.key_dim, p.q.stride, rows, p.key_dim);
  wait_for_block_copies();

  const int which = threadIdx.x / kChunk;
  float squares = 0;
#pragma unroll
  for (int index = 0; index < kKeyDim / 8; ++index) {
    const Float8 x = unpack(*shared_pointer<const uint4>((k + which).chunk(threadIdx.x % kChunk, index)));
    squares += dot(x, x);
  }
  memory.inverse_lengths[which][threadIdx.x % kChunk] =
      rsqrtf((squares + ops::GatedDeltaRule::kEpsilon) * (which == 1 ? p.key_dim : 1));

  Strip<kChunk> products[2][1];
  multiply_by_transposed(products[0], k, warp_index() * 16, k);
  multiply_by_transposed(products[1], q, warp_index() * 16, k);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    products[i][0].for_each([&](float& sum, int group, int element) {
      const int row = warp_index() * 16 + Strip<kChunk>::row(element);
      const int col = Strip<kChunk>::col(group, element);
      memory.products[i][row][col] = sum * memory.inverse_lengths[i][row] * memory.inverse_lengths[0][col];
    });
  }
  __syncthreads();

  // A task is half the columns of one head. The first halves are the longer ones.
  const int sharing = p.value_heads / p.key_heads;
  float* log2_decay = memory.log2_decay[warp_index()];
  float* beta = memory.beta[warp_index()];
  for (int round = 0; round * 4 < 2 * sharing; ++round) {
    const int task = round * 4 + (round % 2 == 0 ? warp_index() : 3 - warp_index());
    if (task >= 2 * sharing) break;
    const int head = key_head * sharing + task % sharing;
    compute_gates(p, head, first_row, rows, log2_decay, beta);
    if (task < sharing) {
      write_columns<0>(memory, log2_decay, beta, p.record(slot, head));
    } else {
      write_columns<32>(memory, log2_decay, beta, p.record(slot, head));
    }
  }
}

// out += in · triangleᵀ.
__device__ void add_triangular_product(Strip<kChunk>& out, const Strip<kChunk>& in, const Triangle& triangle) {
#pragma unroll
  for (int depth = 0; depth < 4; ++depth) {
    const Fragment left = as_operand(in, depth);
#pragma unroll
    for (int step = depth; step < 4; ++step) {
      multiply_add(out, step, left,
                   load_matrices<true>(shared_address(&triangle.entries[Triangle::square(step, depth)][lane_index()])));
    }
  }
}

__device__ void scale_columns(Strip<kChunk>& strip, const float* factors) {
  strip.for_each([&](float& sum, int group, int element) {
    const float2 pair = *reinterpret_cast<const float2*>(factors + strip.col(group, 0));
    sum *= element % 2 == 0 ? pair.x : pair.y;
  });
}

constexpr int kScanBytes = 3 * KeyTile::kBytes + 2 * ValueTile::kBytes + 2 * sizeof(ChunkRecord);

// Everything here is transposed: a warp keeps 16 rows of Sᵀ in registers, where they serve as a left operand, and never
// needs another warp's results.
__global__ void __launch_bounds__(kThreads) scan_kernel(const __grid_constant__ DeltaRule p) {
  const int slices = (p.value_dim + kSlice - 1) / kSlice;
  const int first_dim = blockIdx.x % slices * kSlice;
  const int head = blockIdx.x / slices % p.value_heads;
  const int document = blockIdx.x / slices / p.value_heads;
  const int key_col = head / (p.value_heads / p.key_heads) * p.key_dim;
  const int value_col = head * p.value_dim + first_dim;
  const int end = p.offsets[document + 1];

  // Two of each but Q, which is free again early in a chunk.
  const KeyTile q{dynamic_shared_memory()};
  const KeyTile keys = q + 1;
  const ValueTile values{(keys + 2).base};
  ChunkRecord* records = shared_pointer<ChunkRecord>((values + 2).base);
  const auto load_queries = [&](int row) { q.load<kThreads>(p.q[row] + key_col, p.q.stride, end - row, p.key_dim); };
  const auto load_the_rest = [&](int row, int slot) {
    (keys + slot % 2).load<kThreads>(p.k[row] + key_col, p.k.stride, end - row, p.key_dim);
    (values + slot % 2).load<kThreads>(p.v[row] + value_col, p.v.stride, end - row, p.value_dim - first_dim);
    const auto* from = reinterpret_cast<const uint4*>(&p.record(slot, head));
    for (int i = threadIdx.x; i < sizeof(ChunkRecord) / 16; i += kThreads)
      copy_async(shared_address(records + slot % 2) + i * 16, from + i);
  };
  int slot = p.first_slot(document);
  load_queries(p.offsets[document]);
  load_the_rest(p.offsets[document], slot);

  Strip<kKeyDim> state[1] = {};
  for (int row = p.offsets[document]; row < end; row += kChunk, ++slot) {
    wait_for_block_copies();
    if (row + kChunk < end) load_the_rest(row + kChunk, slot + 1);
    const KeyTile k = keys + slot % 2;
    const ChunkRecord& record = records[slot % 2];

    Strip<kChunk> out{};
    Strip<kChunk> residual{};
    Fragment state_operand[kKeyDim / 16];
#pragma unroll
    for (int depth = 0; depth < kKeyDim / 16; ++depth) {
      state_operand[depth] = as_operand(state[0], depth);
#pragma unroll
      for (int step = 0; step < 4; ++step)
        multiply_add(out, step, state_operand[depth], load_right_transposed(q, 16 * step, depth));
    }
    __syncthreads();
    if (row + kChunk < end) load_queries(row + kChunk);
#pragma unroll
    for (int depth = 0; depth < kKeyDim / 16; ++depth) {
#pragma unroll
      for (int step = 0; step < 4; ++step)
        multiply_add(residual, step, state_operand[depth], load_right_transposed(k, 16 * step, depth));
    }
    scale_columns(out, record.query_factor);
    scale_columns(residual, record.key_factor);
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const Fragment v = load_left_transposed(values + slot % 2, 16 * step, warp_index());
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float* pair = &residual.sums[2 * step + i / 2][i % 2 * 2];
        pair[0] = low_of(v.pairs[i]) - pair[0];
        pair[1] = high_of(v.pairs[i]) - pair[1];
      }
    }

    Strip<kChunk> update[1] = {};
    add_triangular_product(update[0], residual, record.t);
    add_triangular_product(out, update[0], record.p);
    scale_columns(update[0], record.carry_factor);
    const float decay = record.decay;
    state[0].for_each([&](float& sum, int, int) { sum *= decay; });
    add_product(state, update, k);

#pragma unroll
    for (int group = 0; group < 8; ++group) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t pair = pack(out.sums[group][2 * half], out.sums[group][2 * half + 1]);
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
        const int token = row + group * 8 + lane_index() / 4;
        const int dim = warp_index() * 16 + out.col(half, 0);
        if (token < end && first_dim + dim < p.value_dim)
          *reinterpret_cast<uint32_t*>(p.out[token] + value_col + dim) = pair;
      }
    }
  }
}

void gated_delta_rule(CudaDevice& gpu, const ops::GatedDeltaRule& op) {
  CudaDevice::require_at_most(kKeyDim, op.key_dim, "linear_key_head_dim");
  const int64_t slots = op.q.rows / kChunk + op.documents();
  const Tensor records = gpu.stack().take(DType::kF32, slots * op.value_heads(), sizeof(ChunkRecord) / 4);
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const DeltaRule p{op.q,
                    op.k,
                    op.v,
                    op.a,
                    op.b,
                    op.out,
                    op.a_log.row<float>(),
                    op.dt_bias.row<float>(),
                    op.document_offsets.row<int32_t>(),
                    records.row<ChunkRecord>(),
                    narrow(op.documents()),
                    narrow(op.key_heads()),
                    narrow(op.value_heads()),
                    narrow(op.key_dim),
                    narrow(op.value_dim())};
  gpu.launch(prepare_kernel, {static_cast<unsigned>(slots * p.key_heads), kThreads, sizeof(PrepareMemory)}, p);
  gpu.launch(scan_kernel, {blocks_for(p.value_dim, kSlice) * p.value_heads * p.documents, kThreads, kScanBytes}, p);
}

}  // namespace

void offer_delta_rule(Device& device) { device.offer(gated_delta_rule); }

}  // namespace draftsmith::cuda
