#include "backend/cuda/device/delta_rule.cuh"

namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSlice = 64;  // value dimensions per thread block

using ValueTile = Tile<kChunk, kSlice>;

// out += in · triangleᵀ.
__device__ void add_triangular_matmul(Strip<kChunk>& out, const Strip<kChunk>& in, const Triangle& triangle) {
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

constexpr int kScanBytes = 3 * HeadTile::kBytes + 2 * ValueTile::kBytes + 2 * sizeof(ChunkRecord);

// The scan works on transposed matrices. A warp keeps 16 rows of Sᵀ in registers, where they serve as a left operand,
// and so it never needs another warp's results.
__global__ void __launch_bounds__(kThreads) scan_kernel(const __grid_constant__ DeltaRule p) {
  const int slices = (p.value_dim + kSlice - 1) / kSlice;
  const int first_dim = blockIdx.x % slices * kSlice;
  const int head = blockIdx.x / slices % p.value_heads;
  const int document = blockIdx.x / slices / p.value_heads;
  const int key_col = head / (p.value_heads / p.key_heads) * p.key_dim;
  const int value_col = head * p.value_dim + first_dim;
  const int end = p.offsets[document + 1];

  // K, V and the records are double-buffered. Q needs one buffer, as it is free again early in a chunk.
  const HeadTile q{dynamic_shared_memory()};
  const HeadTile keys = q + 1;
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

  Strip<kHeadDim> state[1] = {};
  p.load_state(state[0], document, head, first_dim);
  for (int row = p.offsets[document]; row < end; row += kChunk, ++slot) {
    wait_for_block_copies();
    if (row + kChunk < end) load_the_rest(row + kChunk, slot + 1);
    const HeadTile k = keys + slot % 2;
    const ChunkRecord& record = records[slot % 2];

    Strip<kChunk> out{};
    Strip<kChunk> residual{};
    Fragment state_operand[kHeadDim / 16];
#pragma unroll
    for (int depth = 0; depth < kHeadDim / 16; ++depth) {
      state_operand[depth] = as_operand(state[0], depth);
#pragma unroll
      for (int step = 0; step < 4; ++step)
        multiply_add(out, step, state_operand[depth], load_right_transposed(q, 16 * step, depth));
    }
    __syncthreads();
    if (row + kChunk < end) load_queries(row + kChunk);
#pragma unroll
    for (int depth = 0; depth < kHeadDim / 16; ++depth) {
#pragma unroll
      for (int step = 0; step < 4; ++step)
        multiply_add(residual, step, state_operand[depth], load_right_transposed(k, 16 * step, depth));
    }
    scale_columns(out, record.query_factor);
    subtract_from_values(residual, record, values + slot % 2);

    Strip<kChunk> update[1] = {};
    add_triangular_matmul(update[0], residual, record.t);
    add_triangular_matmul(out, update[0], record.p);
    scale_columns(update[0], record.carry_factor);
    const float decay = record.decay;
    state[0].for_each([&](float& sum, int, int) { sum *= decay; });
    add_matmul(state, update, k);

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
  p.store_state(state[0], document, head, first_dim);
}

void gated_delta_rule(CudaDevice& gpu, const ops::GatedDeltaRule& op) {
  portable_scan(gpu, DeltaRule::prepare(gpu, op));
}

}  // namespace

void portable_scan(CudaDevice& gpu, const DeltaRule& p) {
  gpu.launch(scan_kernel, {blocks_for(p.value_dim, kSlice) * p.value_heads * p.documents, kThreads, kScanBytes}, p);
}

void register_delta_rule(Device& device) { device.register_op(gated_delta_rule); }

}  // namespace draftsmith::cuda
