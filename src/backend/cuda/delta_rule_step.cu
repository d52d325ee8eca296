#include "backend/cuda/device/delta_rule_step.cuh"

// A step that verifies drafts runs token by token, with Sᵀ in registers. A thread block handles 64 rows of one head's
// Sᵀ, and each group of eight lanes shares two of those rows.
namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSlice = 64;
constexpr int kLanes = 8;
constexpr int kRows = kSlice * kLanes / kThreads;
constexpr int kQuads = kHeadDim / kLanes / 4;
constexpr int kStagedTokens = 24;

struct StagedToken {
  float4 k[kHeadDim / 4];
  float4 q[kHeadDim / 4];
  float values[kSlice];  // v, or the correction for a token from the update log
  float decay;
  float beta;
};

__global__ void __launch_bounds__(kThreads, 3) step_kernel(const __grid_constant__ DeltaRuleStep step) {
  __shared__ StagedToken staged[kStagedTokens];
  const DeltaRule& p = step.rule;
  const int first_dim = blockIdx.x * kSlice;
  const int head = blockIdx.y;
  const ops::SequenceSlot sequence_slot = p.sequence_slots[blockIdx.z];
  const int lane = lane_index();
  const auto row_at = [&](int position) {
    return blockIdx.z * step.rows_per_sequence + position - sequence_slot.length;
  };
  const auto entry_at = [&](int position) { return step.entry(sequence_slot, position, head); };

  const int own_dim = threadIdx.x / kLanes * kRows;
  float4 state[kRows][kQuads] = {};
  const auto for_each_stored = [&](auto body) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float4* stored = reinterpret_cast<float4*>(p.state_row(sequence_slot.slot, head, first_dim + own_dim + r));
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        const int quad = i * kLanes + lane % kLanes;
        if (first_dim + own_dim < p.value_dim && quad * 4 < p.key_dim) body(state[r][i], stored + quad);
      }
    }
  };
  for_each_stored([](float4& quad, const float4* stored) { quad = __ldcs(stored); });

  const auto stage = [&](StagedToken& token, int position) {
    float* entry = entry_at(position);
    const int dim = first_dim + 2 * lane;
    float2 values{};
    if (position < sequence_slot.length) {
      if (dim < p.value_dim) values = *reinterpret_cast<const float2*>(entry + p.key_dim + dim);
      token.k[lane] = lane * 4 < p.key_dim ? reinterpret_cast<const float4*>(entry)[lane] : float4{};
      if (lane == 0) token.decay = entry[p.key_dim + p.value_dim];
    } else {
      const int row = row_at(position);
      const int key_col = head / (p.value_heads / p.key_heads) * p.key_dim;
      const float time = __bfloat162float(p.a[row][head]) + p.dt_bias[head];
      const float opening = __bfloat162float(p.b[row][head]);
      const float a_log = p.a_log[head];
      const uint32_t pair =
          dim < p.value_dim ? *reinterpret_cast<const uint32_t*>(p.v[row] + head * p.value_dim + dim) : 0;
      const float4 k = load_unit_vector(p.k[row] + key_col, p.key_dim, 1);
      token.q[lane] = load_unit_vector(p.q[row] + key_col, p.key_dim, rsqrtf(p.key_dim));
      token.k[lane] = k;
      values = {low_of(pair), high_of(pair)};
      if (blockIdx.x == 0 && lane * 4 < p.key_dim) reinterpret_cast<float4*>(entry)[lane] = k;
      if (lane == 0) {
        token.beta = sigmoid(opening);
        token.decay = decay_of(a_log, time);
        if (blockIdx.x == 0) entry[p.key_dim + p.value_dim] = token.decay;
      }
    }
    reinterpret_cast<float2*>(token.values)[lane] = values;
  };

  const auto project = [&](const float4* vector, float (&sums)[kRows]) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) sums[r] = 0;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 quad = vector[i * kLanes + lane % kLanes];
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r] += dot(state[r][i], quad);
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) sums[r] = reduce_lanes(sums[r], kLanes, Sum());
  };
  const auto update = [&](const StagedToken& token, const float (&corrections)[kRows]) {
    const float decay = token.decay;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 k = token.k[i * kLanes + lane % kLanes];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        float4& s = state[r][i];
        const float c = corrections[r];
        s = {fmaf(c, k.x, decay * s.x), fmaf(c, k.y, decay * s.y), fmaf(c, k.z, decay * s.z),
             fmaf(c, k.w, decay * s.w)};
      }
    }
  };

  const int end = sequence_slot.length + step.rows_per_sequence;
  for (int first = sequence_slot.state_length; first < end; first += kStagedTokens) {
    const int count = min(kStagedTokens, end - first);
    if (first > sequence_slot.state_length) __syncthreads();
    for (int i = warp_index(); i < count; i += kThreads / 32) stage(staged[i], first + i);
    __syncthreads();
    for (int i = 0; i < count; ++i) {
      const StagedToken& token = staged[i];
      const int position = first + i;
      float corrections[kRows] = {token.values[own_dim], token.values[own_dim + 1]};
      if (position < sequence_slot.length) {
        update(token, corrections);
        continue;
      }
      if (position == sequence_slot.length && sequence_slot.stores_state())
        for_each_stored([](const float4& quad, float4* stored) { __stcs(stored, quad); });
      float sums[kRows];
      project(token.k, sums);
#pragma unroll
      for (int r = 0; r < kRows; ++r) corrections[r] = token.beta * (corrections[r] - token.decay * sums[r]);
      update(token, corrections);
      project(token.q, sums);
      if (const int dim = first_dim + own_dim; lane % kLanes == 0 && dim < p.value_dim) {
        *reinterpret_cast<float2*>(entry_at(position) + p.key_dim + dim) = {corrections[0], corrections[1]};
        *reinterpret_cast<uint32_t*>(p.out[row_at(position)] + head * p.value_dim + dim) = pack(sums[0], sums[1]);
      }
    }
  }
}

void gated_delta_rule_step(CudaDevice& gpu, const ops::GatedDeltaRuleStep& op) {
  const DeltaRule rule = DeltaRule::of(op.rule);
  const DeltaRuleStep step{rule, op.update_log, static_cast<int>(op.ring()), static_cast<int>(op.rows_per_sequence())};
  if (op.rows_per_sequence() == 1 && op.most_logged <= ops::SequenceSlot::kStoreStateAfter)
    return run_one_row_step(gpu, step);
  gpu.launch(step_kernel, {dim3(blocks_for(rule.value_dim, kSlice), rule.value_heads, rule.documents), kThreads}, step);
}

}  // namespace

void register_delta_rule_step(Device& device) { device.register_op(gated_delta_rule_step); }

}  // namespace draftsmith::cuda
