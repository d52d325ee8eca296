#include "backend/cuda/device/delta_rule_step.cuh"

// A step that verifies drafts takes its tokens eight at a time. Tensor cores project Sᵀ onto all their keys and queries
// at once. The rule is linear in S, so each token's update is then applied to those projections, through its key's
// overlaps with the later keys and queries. A thread block holds kSlice rows of one head's Sᵀ in its registers. Each
// group of four lanes shares two of those rows, and each of its lanes has two of the tokens.
namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / 32;
constexpr int kSlice = 16 * kWarps;
constexpr int kQuads = kHeadDim / 16;
constexpr int kTokens = 8;
constexpr int kStagedUpdates = 8;

// The padding of these three keeps neighbouring tokens, and neighbouring pairs of rows, in different banks.
struct alignas(64) Update {
  float4 k[kHeadDim / 4];
  float corrections[kSlice];
  float decay;
  float beta;
};
struct Query {
  float4 q[kHeadDim / 4 + 4];
};

struct StateRow {
  float4 quads[kHeadDim / 4 + 2];
};

struct StepMemory {
  Update logged[kStagedUpdates];
  Update tokens[kTokens];
  Query queries[kTokens];
  StateRow state[kSlice];
};

__device__ int lane_in_group() { return lane_index() % 4; }
__device__ int own_quad(int i) { return 4 * i + lane_in_group(); }
__device__ int own_row() { return threadIdx.x / 4 * 2; }

__device__ float4 rounded_to_tf32(float4 x) {
  const auto round = [](float value) { return __uint_as_float((__float_as_uint(value) + 0x1000) & 0xffffe000U); };
  return {round(x.x), round(x.y), round(x.z), round(x.w)};
}

// Adds the products of two rows and a column, over the 16 values that a group's four lanes hold, in TF32.
__device__ void multiply_add(Strip<8>& strip, float4 first_row, float4 second_row, float4 column) {
  multiply_add_tf32(strip.sums[0], {first_row.x, first_row.y}, {second_row.x, second_row.y}, {column.x, column.y});
  multiply_add_tf32(strip.sums[0], {first_row.z, first_row.w}, {second_row.z, second_row.w}, {column.z, column.w});
}

// Adds updates that S lacks to its projections, which costs far less than adding them to S. Row 8 + j of a projection's
// overlaps is for the key of update j.
__device__ void add_pending(const Update* updates, int count, Strip<8>* const (&projections)[2],
                            const Strip<8>* const (&overlaps)[2]) {
  const int own[2] = {2 * lane_in_group(), 2 * lane_in_group() + 1};
  float decay = 1;
  float later_decays[2] = {1, 1};
#pragma unroll 1
  for (int j = 0; j < count; ++j) {
    decay *= updates[j].decay;
    for (int t = 0; t < 2; ++t) later_decays[t] *= j > own[t] ? updates[j].decay : 1;
  }
  const auto correction = [&](int t, int r) {
    return own[t] < count ? later_decays[t] * updates[own[t]].corrections[own_row() + r] : 0;
  };
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const auto overlap = [&](int t) {
      const int token = lane_index() / 4;
      const float even = __shfl_sync(kWholeWarp, overlaps[i]->sums[0][2], 4 * own[t] + token / 2);
      const float odd = __shfl_sync(kWholeWarp, overlaps[i]->sums[0][3], 4 * own[t] + token / 2);
      return own[t] >= count ? 0 : token % 2 == 0 ? even : odd;
    };
    projections[i]->for_each([&](float& sum, int, int) { sum *= decay; });
    multiply_add_tf32(projections[i]->sums[0], {correction(0, 0), correction(1, 0)},
                      {correction(0, 1), correction(1, 1)}, {overlap(0), overlap(1)});
  }
}

// A thread's part of Sᵀ.
struct State {
  float4 quads[2][kQuads];

  // Calls body(quad, row, i).
  template <typename Body>
  __device__ void for_each(Body body) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
#pragma unroll
      for (int r = 0; r < 2; ++r) body(quads[r][i], r, i);
    }
  }

  // The updates go in backwards, each multiplied by the decays that follow it, so that S is decayed only once.
  __device__ void apply(const Update* updates, int count) {
    float decay = 1;
    for (int j = 0; j < count; ++j) decay *= updates[j].decay;
    for_each([&](float4& s, int, int) { s = {decay * s.x, decay * s.y, decay * s.z, decay * s.w}; });
    decay = 1;
#pragma unroll 1
    for (const Update* update = updates + count; update-- != updates; decay *= update->decay) {
      const float c[2]{decay * update->corrections[own_row()], decay * update->corrections[own_row() + 1]};
      for_each([&](float4& s, int r, int i) {
        const float4 k = update->k[own_quad(i)];
        s = {fmaf(c[r], k.x, s.x), fmaf(c[r], k.y, s.y), fmaf(c[r], k.z, s.z), fmaf(c[r], k.w, s.w)};
      });
    }
  }

  // Turns the tokens' values into their corrections, and returns their outputs. S may still lack `pending` updates, of
  // which there are at most eight.
  __device__ Strip<8> run(const Update* logged, int pending, const Update* tokens, const Query* queries,
                          Strip<8>& values) const {
    Strip<8> predictions{}, outputs{}, key_overlaps{}, query_overlaps{};
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 k = tokens[lane_index() / 4].k[own_quad(i)];
      const float4 q = queries[lane_index() / 4].q[own_quad(i)];
      multiply_add(predictions, quads[0][i], quads[1][i], k);
      multiply_add(outputs, quads[0][i], quads[1][i], q);
      const float4 logged_k = logged[lane_index() / 4].k[own_quad(i)];
      multiply_add(key_overlaps, k, logged_k, k);
      multiply_add(query_overlaps, k, logged_k, q);
    }
    if (pending > 0) add_pending(logged, pending, {&predictions, &outputs}, {&key_overlaps, &query_overlaps});
#pragma unroll
    for (int j = 0; j < kTokens; ++j) {
      const float decay = tokens[j].decay;
      float corrections[2];
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int element = 2 * r + j % 2;
        float& value = values.sums[0][element];
        if (lane_in_group() == j / 2) value = tokens[j].beta * (value - decay * predictions.sums[0][element]);
        corrections[r] = __shfl_sync(kWholeWarp, value, j / 2, 4);
      }
#pragma unroll
      for (int t = 0; t < 2; ++t) {
        const float with_key = __shfl_sync(kWholeWarp, key_overlaps.sums[0][t], 4 * j + lane_in_group());
        const float with_query = __shfl_sync(kWholeWarp, query_overlaps.sums[0][t], 4 * j + lane_in_group());
        if (2 * lane_in_group() + t < j) continue;
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          predictions.sums[0][2 * r + t] = decay * predictions.sums[0][2 * r + t] + corrections[r] * with_key;
          outputs.sums[0][2 * r + t] = decay * outputs.sums[0][2 * r + t] + corrections[r] * with_query;
        }
      }
    }
    return outputs;
  }
};

// With kFull, keys and values are kHeadDim wide, which removes bounds checks and much address arithmetic.
template <bool kFull>
__global__ void __launch_bounds__(kThreads, 4)
    step_kernel(const __grid_constant__ DeltaRuleStep step, float key_heads_per_value_head) {
  await_earlier_kernels();
  StepMemory& memory = *shared_pointer<StepMemory>(dynamic_shared_memory());
  Update* const logged = memory.logged;
  Update* const tokens = memory.tokens;
  Query* const queries = memory.queries;
  const DeltaRule& p = step.rule;
  const int key_dim = kFull ? kHeadDim : p.key_dim;
  const int value_dim = kFull ? kHeadDim : p.value_dim;
  const auto has_key = [&](int index) { return kFull || index < key_dim; };
  const auto has_value = [&](int index) { return kFull || index < value_dim; };
  const int first_dim = blockIdx.x * kSlice;
  const int dim = first_dim + own_row();
  const int head = blockIdx.y;
  const int first_row = blockIdx.z * step.rows_per_sequence;
  const int lane = lane_index();
  const ops::SequenceSlot sequence_slot = p.sequence_slots[blockIdx.z];
  float* const ring = step.update_log[sequence_slot.slot * step.ring] +
                      head * static_cast<int>(ops::GatedDeltaRuleStep::entry_size(key_dim, value_dim));
  // The position at which the ring buffer last wrapped is found once, so that no entry's address needs a division.
  const int turned = sequence_slot.state_length / step.ring * step.ring;
  const auto entry_at = [&](int position) {
    const int index = position - turned;
    return ring + (index < step.ring ? index : index - step.ring) * static_cast<int>(step.update_log.stride);
  };
  const auto new_entry = [&](int token) { return entry_at(sequence_slot.length + token); };

  // S passes through shared memory, so that a warp moves whole rows, which takes the L2 cache half as many requests.
  const auto for_each_stored = [&](auto body) {
    const int first = 16 * warp_index();
    float* const stored = p.states[sequence_slot.slot] + (head * value_dim + first_dim + first) * key_dim + 4 * lane;
#pragma unroll
    for (int r = 0; r < 16; ++r) {
      body(memory.state[first + r].quads[lane], reinterpret_cast<float4*>(stored + r * key_dim),
           has_value(first_dim + first + r) && has_key(4 * lane));
    }
  };
  for_each_stored(
      [](float4& staged, float4* stored, bool is_real) { copy_async(shared_address(&staged), stored, is_real); });

  const auto stage_logged = [&](int first) {
    const int count = min(kStagedUpdates, sequence_slot.length - first);
#pragma unroll 1
    for (int j = warp_index(); j < count; j += kWarps) {
      const float* entry = entry_at(first + j);
      copy_async(shared_address(logged[j].k + lane), entry + 4 * lane, has_key(4 * lane));
      if (4 * lane < kSlice)
        copy_async(shared_address(logged[j].corrections + 4 * lane), entry + key_dim + first_dim + 4 * lane,
                   has_value(first_dim + 4 * lane));
      if (lane == 31) copy_async(shared_address(&logged[j].decay), entry + key_dim + value_dim);
    }
    return count;
  };

  // Stages the new tokens from `first` on, and returns this lane's values. Tokens past the last one repeat it.
  const auto stage_new = [&](int first) {
    const auto row_of = [&](int j) { return first_row + min(first + j, step.rows_per_sequence - 1); };
    const auto writes_log = [&](int j) { return blockIdx.x == 0 && first + j < step.rows_per_sequence; };
    // The float product is head / (value heads per key head), without an integer division.
    const int key_col = static_cast<int>((head + 0.5F) * key_heads_per_value_head) * key_dim;
    const bf16 time = p.a[row_of(lane % kTokens)][head];
    const bf16 opening = p.b[row_of(lane % kTokens)][head];
    uint32_t values[2];
#pragma unroll
    for (int t = 0; t < 2; ++t) {
      const bf16* v = p.v[row_of(2 * lane_in_group() + t)] + head * value_dim + dim;
      values[t] = has_value(dim) ? *reinterpret_cast<const uint32_t*>(v) : 0;
    }
    // Half a warp takes each token's key and query.
    const int token = threadIdx.x / 16;
    const auto quad = [](int half) -> int { return threadIdx.x % 16 + 16 * half; };
    const auto load = [&](const Rows<const bf16>& from) {
      const auto* quads = reinterpret_cast<const uint2*>(from[row_of(token)] + key_col);
      const uint2 low = has_key(4 * quad(0)) ? quads[quad(0)] : uint2{};
      const uint2 high = has_key(4 * quad(1)) ? quads[quad(1)] : uint2{};
      return uint4{low.x, low.y, high.x, high.y};
    };
    const uint4 packed_k = load(p.k);
    const uint4 packed_q = load(p.q);
    if (threadIdx.x < kTokens) {
      tokens[lane].decay = decay_of(p.a_log[head], __bfloat162float(time) + p.dt_bias[head]);
      tokens[lane].beta = sigmoid(__bfloat162float(opening));
      if (writes_log(lane)) new_entry(first + lane)[key_dim + value_dim] = tokens[lane].decay;
    }
    const Float8 k = unpack(packed_k);
    const Float8 q = unpack(packed_q);
    const float k_factor = rsqrtf(reduce_lanes(dot(k, k), 16, Sum()) + ops::GatedDeltaRule::kEpsilon);
    const float q_factor = rsqrtf(key_dim * (reduce_lanes(dot(q, q), 16, Sum()) + ops::GatedDeltaRule::kEpsilon));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto scaled = [&](const Float8& x, float factor) {
        return float4{factor * x[4 * half], factor * x[4 * half + 1], factor * x[4 * half + 2],
                      factor * x[4 * half + 3]};
      };
      tokens[token].k[quad(half)] = rounded_to_tf32(scaled(k, k_factor));
      queries[token].q[quad(half)] = rounded_to_tf32(scaled(q, q_factor));
      if (writes_log(token) && has_key(4 * quad(half)))
        reinterpret_cast<float4*>(new_entry(first + token))[quad(half)] = scaled(k, k_factor);
    }
    return Strip<8>{{{low_of(values[0]), low_of(values[1]), high_of(values[0]), high_of(values[1])}}};
  };

  int count = stage_logged(sequence_slot.state_length);
  // S itself needs the logged updates only if it is stored, or takes more tokens after these.
  const int pending = sequence_slot.stores_state() || step.rows_per_sequence > kTokens ? 0 : count;
  static_assert(ops::SequenceSlot::kStoreStateAfter <= kTokens);
  Strip<8> values = stage_new(0);
  wait_for_block_copies();
  State state;
  state.for_each([&](float4& quad, int r, int i) { quad = memory.state[own_row() + r].quads[own_quad(i)]; });
  for (int applied = sequence_slot.state_length; count > pending;) {
    state.apply(logged, count);
    applied += count;
    if (applied == sequence_slot.length) break;
    __syncthreads();
    count = stage_logged(applied);
    wait_for_block_copies();
  }
  if (sequence_slot.stores_state()) {
    state.for_each([&](const float4& quad, int r, int i) { memory.state[own_row() + r].quads[own_quad(i)] = quad; });
    __syncwarp();
    for_each_stored([&](float4& staged, float4* stored, bool is_real) {
      if (is_real) __stcs(stored, staged);
    });
  }

  for (int first = 0;;) {
    const Strip<8> outputs = state.run(logged, pending, tokens, queries, values);
#pragma unroll
    for (int t = 0; t < 2; ++t) {
      const int j = 2 * lane_in_group() + t;
      const float2 corrections{values.sums[0][t], values.sums[0][2 + t]};
      *reinterpret_cast<float2*>(tokens[j].corrections + own_row()) = corrections;
      if (first + j >= step.rows_per_sequence || !has_value(dim)) continue;
      *reinterpret_cast<float2*>(new_entry(first + j) + key_dim + dim) = corrections;
      *reinterpret_cast<uint32_t*>(p.out[first_row + first + j] + head * value_dim + dim) =
          pack(outputs.sums[0][t], outputs.sums[0][2 + t]);
    }
    first += kTokens;
    if (first >= step.rows_per_sequence) return;
    __syncwarp();
    state.apply(tokens, kTokens);
    __syncthreads();
    values = stage_new(first);
    __syncthreads();
  }
}

void gated_delta_rule_step(CudaDevice& gpu, const ops::GatedDeltaRuleStep& op) {
  const DeltaRule rule = DeltaRule::of(op.rule);
  const DeltaRuleStep step{rule, op.update_log, static_cast<int>(op.ring()), static_cast<int>(op.rows_per_sequence())};
  if (op.rows_per_sequence() == 1 && op.most_logged <= ops::SequenceSlot::kStoreStateAfter)
    return run_one_row_step(gpu, step);
  const bool is_full = rule.key_dim == kHeadDim && rule.value_dim == kHeadDim;
  gpu.launch_early(
      is_full ? step_kernel<true> : step_kernel<false>,
      {dim3(blocks_for(rule.value_dim, kSlice), rule.value_heads, rule.documents), kThreads, sizeof(StepMemory)}, step,
      static_cast<float>(rule.key_heads) / static_cast<float>(rule.value_heads));
}

}  // namespace

void register_delta_rule_step(Device& device) { device.register_op(gated_delta_rule_step); }

}  // namespace draftsmith::cuda
