#include "backend/cuda/device/delta_rule_step.cuh"

// One new token needs only Sᵀk and Sᵀq. Both are linear in S, so the logged updates are applied to these projections of
// the stored S, and S itself is updated only when it is stored. That leaves the kernel bound by reading S. A thread
// block handles kSlice rows of one head's Sᵀ, and each group of eight lanes shares kRows of them.
namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSlice = 64;
constexpr int kLanes = 8;
constexpr int kRows = kSlice * kLanes / kThreads;
constexpr int kQuads = kHeadDim / kLanes / 4;
constexpr int kMaxLogged = ops::SequenceSlot::kStoreStateAfter;

__device__ float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// Loads this lane's four values of a vector that the warp shares.
__device__ uint2 load_quad(const bf16* from, int dim) {
  return lane_index() * 4 < dim ? reinterpret_cast<const uint2*>(from)[lane_index()] : uint2{};
}

// Scales such a vector to the norm `length`. The whole warp must call it.
__device__ float4 with_length(uint2 packed, float length) {
  const float4 x{low_of(packed.x), high_of(packed.x), low_of(packed.y), high_of(packed.y)};
  const float factor = length * rsqrtf(reduce_lanes(dot(x, x), 32, Sum()) + ops::GatedDeltaRule::kEpsilon);
  return {x.x * factor, x.y * factor, x.z * factor, x.w * factor};
}

struct alignas(16) LoggedUpdate {
  float4 k[kHeadDim / 4];
  float corrections[kSlice];
  float4 decay;  // only x is used
};

__global__ void __launch_bounds__(kThreads) one_row_kernel(const __grid_constant__ DeltaRuleStep step) {
  await_earlier_kernels();
  static_assert(kThreads / kLanes > kMaxLogged);
  __shared__ float4 state[kRows][kQuads][kThreads];
  __shared__ LoggedUpdate updates[kMaxLogged + 1];
  __shared__ float4 query[kHeadDim / 4];
  __shared__ float2 overlaps[kMaxLogged + 1];  // each update's key · the new k and q
  const DeltaRule& p = step.rule;
  const int first_dim = blockIdx.x * kSlice;
  const int head = blockIdx.y;
  const int row = blockIdx.z;
  const ops::SequenceSlot sequence_slot = p.sequence_slots[row];
  const int logged = sequence_slot.length - sequence_slot.state_length;
  const int lane = lane_index();
  const int group = threadIdx.x / kLanes;
  const int own_quad = lane % kLanes;
  const int own_row = group * kRows;
  float4* const stored =
      reinterpret_cast<float4*>(p.state_row(sequence_slot.slot, head, first_dim + own_row)) + own_quad;
  const auto stored_at = [&](int r, int i) { return stored + r * (p.key_dim / 4) + i * kLanes; };
  const auto is_stored = [&](int i) {
    return first_dim + own_row < p.value_dim && (i * kLanes + own_quad) * 4 < p.key_dim;
  };

  // All loads are in flight together, since a thread block lives for only a few memory latencies.
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i)
      copy_async(shared_address(&state[r][i][threadIdx.x]), stored_at(r, i), is_stored(i));
  }
  for (int j = warp_index(); j < logged; j += kThreads / 32) {
    const float* entry = step.entry(sequence_slot, sequence_slot.state_length + j, head);
    copy_async(shared_address(updates[j].k + lane), entry + 4 * lane, 4 * lane < p.key_dim);
    if (4 * lane < kSlice)
      copy_async(shared_address(updates[j].corrections + 4 * lane), entry + p.key_dim + first_dim + 4 * lane,
                 first_dim + 4 * lane < p.value_dim);
    if (lane == 31) copy_async(shared_address(&updates[j].decay), entry + p.key_dim + p.value_dim);
  }
  LoggedUpdate& newest = updates[logged];
  float* const new_entry = step.entry(sequence_slot, sequence_slot.length, head);
  const int key_col = head / (p.value_heads / p.key_heads) * p.key_dim;
  const int out_row = own_row + own_quad;
  const bool has_output = own_quad < kRows && first_dim + out_row < p.value_dim;
  const int out_col = head * p.value_dim + first_dim + out_row;
  const bf16 value = has_output ? p.v[row][out_col] : bf16{};
  const bf16 opening = p.b[row][head];
  if (warp_index() == 0) {
    const float4 k = newest.k[lane] = with_length(load_quad(p.k[row] + key_col, p.key_dim), 1);
    if (blockIdx.x == 0 && lane * 4 < p.key_dim) reinterpret_cast<float4*>(new_entry)[lane] = k;
  } else if (warp_index() == 1) {
    query[lane] = with_length(load_quad(p.q[row] + key_col, p.key_dim), rsqrtf(p.key_dim));
  } else if (threadIdx.x == 64) {
    newest.decay.x = decay_of(p.a_log[head], __bfloat162float(p.a[row][head]) + p.dt_bias[head]);
    if (blockIdx.x == 0) new_entry[p.key_dim + p.value_dim] = newest.decay.x;
  }
  wait_for_block_copies();

  // Each group of lanes projects its kRows rows of Sᵀ onto k and q, and as one more row, the key of one update.
  float2 sums[kRows + 1] = {};
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    const float4 k = newest.k[i * kLanes + own_quad];
    const float4 q = query[i * kLanes + own_quad];
#pragma unroll
    for (int r = 0; r <= kRows; ++r) {
      const float4 quad = r < kRows ? state[r][i][threadIdx.x] : updates[min(group, logged)].k[i * kLanes + own_quad];
      sums[r] = {sums[r].x + dot(quad, k), sums[r].y + dot(quad, q)};
    }
  }
  float2 projected{};
#pragma unroll
  for (int r = 0; r <= kRows; ++r) {
    const float2 whole{reduce_lanes(sums[r].x, kLanes, Sum()), reduce_lanes(sums[r].y, kLanes, Sum())};
    if (own_quad == r) projected = whole;
  }
  if (own_quad == kRows && group <= logged) overlaps[group] = projected;
  __syncthreads();

  if (has_output) {
    for (int j = 0; j < logged; ++j) {
      const float decay = updates[j].decay.x;
      const float correction = updates[j].corrections[out_row];
      projected = {decay * projected.x + correction * overlaps[j].x, decay * projected.y + correction * overlaps[j].y};
    }
    const float decay = newest.decay.x;
    const float correction = sigmoid(__bfloat162float(opening)) * (__bfloat162float(value) - decay * projected.x);
    new_entry[p.key_dim + first_dim + out_row] = correction;
    p.out[row][out_col] = __float2bfloat16(decay * projected.y + correction * overlaps[logged].y);
  }
  if (!sequence_slot.stores_state()) return;

  // Each correction is multiplied by the decays that follow it.
  float corrections[kMaxLogged][kRows];
  float decay = 1;
#pragma unroll
  for (int j = kMaxLogged - 1; j >= 0; --j) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) corrections[j][r] = decay * updates[j].corrections[own_row + r];
    decay *= updates[j].decay.x;
  }
#pragma unroll 1
  for (int i = 0; i < kQuads && is_stored(i); ++i) {
    float4 quads[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float4 s = state[r][i][threadIdx.x];
      quads[r] = {decay * s.x, decay * s.y, decay * s.z, decay * s.w};
    }
#pragma unroll
    for (int j = 0; j < kMaxLogged; ++j) {
      const float4 k = updates[j].k[i * kLanes + own_quad];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        float4& s = quads[r];
        const float c = corrections[j][r];
        s = {fmaf(c, k.x, s.x), fmaf(c, k.y, s.y), fmaf(c, k.z, s.z), fmaf(c, k.w, s.w)};
      }
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) __stcs(stored_at(r, i), quads[r]);
  }
}

}  // namespace

void run_one_row_step(CudaDevice& gpu, const DeltaRuleStep& step) {
  const DeltaRule& rule = step.rule;
  gpu.launch_early(one_row_kernel,
                   {dim3(blocks_for(rule.value_dim, kSlice), rule.value_heads, rule.documents), kThreads}, step);
}

}  // namespace draftsmith::cuda
