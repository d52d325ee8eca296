#include <format>

#include "backend/cuda/device/delta_rule.cuh"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"
#include "backend/cuda/tuning.h"

// The scan over a document's chunks, as in the portable kernel, but with one thread block for a whole head. Each
// consumer warpgroup holds 64 rows of Sᵀ.
namespace draftsmith::cuda::sm90 {
namespace {

constexpr int kStages = 3;
constexpr int kStageBytes = 3 * HeadTile::kBytes + sizeof(ChunkRecord);

struct Maps {
  CUtensorMap q, k, v;
};

// Starts out = in · triangleᵀ, or out += in · triangleᵀ if `accumulate` is set.
__device__ void start_triangular_matmul(Strip<kChunk>& out, const Operand<kChunk>& in, const Triangle& triangle,
                                        bool accumulate) {
  pin(out);
  begin_matmul();
#pragma unroll
  for (int depth = 0; depth < 4; ++depth) {
#pragma unroll
    for (int step = depth; step < 4; ++step) {
      const uint64_t square =
          describe_square(shared_address(&triangle), Triangle::square(step, depth) * sizeof(triangle.entries[0]));
      multiply_square(out, step, in.steps[depth], square, accumulate || depth > 0);
    }
  }
  end_matmul();
}

// Transposes the warp's 16 dimensions of 64 tokens in the shared memory that held their values, and writes them out.
__device__ void write_output(const Strip<kChunk>& out, const HeadTile& staging, bf16* first, int64_t stride, int rows) {
  const int lane = lane_index();
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    store_matrices<true>(staging.chunk(16 * step + lane % 8 + lane / 16 * 8, 2 * warp_index() + lane / 8 % 2),
                         as_operand(out, step));
  }
  // A warp then takes whole lines of the warpgroup's 64 dimensions.
  sync_warpgroup();
  const int index = 8 * (threadIdx.x / kWarpgroup) + lane % 8;
  const int row = threadIdx.x % kWarpgroup / 8;
  uint4 chunks[4];
#pragma unroll
  for (int step = 0; step < 4; ++step)
    chunks[step] = *shared_pointer<const uint4>(staging.chunk(16 * step + row, index));
  fence_for_async_units();
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    if (16 * step + row < rows)
      *reinterpret_cast<uint4*>(first + (16 * step + row) * stride + index * 8) = chunks[step];
  }
}

// A document's last chunk reads on into the next document. Those tokens have a β of 0 here, so they change nothing.
__global__ void __launch_bounds__(kThreads, 1)
    scan_kernel(const __grid_constant__ DeltaRule p, const __grid_constant__ Maps maps) {
  const int head = blockIdx.x % p.value_heads;
  const int document = blockIdx.x / p.value_heads;
  const int begin = p.offsets[document];
  const int end = p.offsets[document + 1];
  const HeadTile buffers{dynamic_shared_memory()};
  const auto q = [&](int item) { return buffers + 3 * Ring<kStages>::stage(item); };
  const auto k = [&](int item) { return q(item) + 1; };
  const auto v = [&](int item) { return q(item) + 2; };
  const auto record_at = [&](int item) -> uint32_t {
    return (buffers + 3 * kStages).base + Ring<kStages>::stage(item) * sizeof(ChunkRecord);
  };
  const Ring<kStages, true> ring{buffers.base + kStages * kStageBytes};
  if (threadIdx.x == 0) ring.initialise();
  __syncthreads();

  if (is_producer()) {
    give_up_registers();
    if (threadIdx.x != kConsumerThreads) return;
    const int key_col = head / (p.value_heads / p.key_heads) * kHeadDim;
    const ChunkRecord* record = &p.record(p.first_slot(document), head);
    for (int row = begin, item = 0; row < end; row += kChunk, ++item, record += p.value_heads) {
      ring.acquire(item, kStageBytes);
      ring.copy(item, q(item), maps.q, row, key_col);
      ring.copy(item, k(item), maps.k, row, key_col);
      ring.copy(item, v(item), maps.v, row, head * kHeadDim);
      ring.copy(item, record_at(item), record, sizeof(ChunkRecord));
    }
  } else {
    take_registers();
    Strip<kHeadDim> state{};
    p.load_state(state, document, head, 0);
    for (int row = begin, item = 0; row < end; row += kChunk, ++item) {
      const ChunkRecord& record = *shared_pointer<const ChunkRecord>(record_at(item));
      Operand<kHeadDim> state_operand;
      Strip<kChunk> residual{};
      Strip<kChunk> out{};
      state_operand.take(state);
      ring.wait(item);
      const float decay = record.decay;
      state.for_each([&](float& sum, int, int) { sum *= decay; });
      pin(state);
      start_matmul_with_transposed(residual, state_operand, k(item));
      start_matmul_with_transposed(out, state_operand, q(item));
      finish_matmuls<1>(residual);
      subtract_from_values(residual, record, v(item));

      Operand<kChunk> operand;
      Strip<kChunk> update{};
      operand.take(residual);
      finish_matmuls<0>(out);
      start_triangular_matmul(update, operand, record.t, false);
      scale_columns(out, record.query_factor);
      finish_matmuls<0>(update);

      Operand<kChunk> carried;
      operand.take(update);
      scale_columns(update, record.carry_factor);
      carried.take(update);
      start_triangular_matmul(out, operand, record.p, true);
      start_added_matmul(state, carried, k(item));
      finish_matmuls<1>(out);
      write_output(out, v(item), p.out[row] + head * kHeadDim, p.out.stride, end - row);
      finish_matmuls<0>(state);
      ring.release(item);
    }
    p.store_state(state, document, head, 0);
  }
}

void gated_delta_rule(CudaDevice& gpu, const ops::GatedDeltaRule& op) {
  const DeltaRule p = DeltaRule::prepare(gpu, op);
  const auto portable = [&] { portable_scan(gpu, p); };
  if (p.key_dim != kHeadDim || p.value_dim != kHeadDim) {
    portable();
    return;
  }
  const auto hopper = [&] {
    gpu.launch(
        scan_kernel,
        {static_cast<unsigned>(p.documents * p.value_heads), kThreads, kStages * kStageBytes + Ring<kStages>::kBytes},
        p, {panel_map(gpu, op.q, kChunk), panel_map(gpu, op.k, kChunk), panel_map(gpu, op.v, kChunk)});
  };
  // The portable kernel can be faster, as it launches twice as many thread blocks and each starts more quickly.
  run_fastest(gpu, std::format("delta rule scan, {} heads, {} rows", p.value_heads, size_bucket(op.q.rows)),
              {hopper, portable});
}

}  // namespace

void register_delta_rule(Device& device) { device.register_op(gated_delta_rule); }

}  // namespace draftsmith::cuda::sm90
