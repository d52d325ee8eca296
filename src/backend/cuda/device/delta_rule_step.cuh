#pragma once

#include "backend/cuda/device/delta_rule.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "ops/cached.h"

namespace draftsmith::cuda {

struct DeltaRuleStep {
  DeltaRule rule;
  Rows<float> update_log;
  int ring;
  int rows_per_sequence;

  __device__ float* entry(const ops::SequenceSlot& sequence_slot, int position, int head) const {
    return update_log[sequence_slot.ring_row(position, ring)] +
           head * ops::GatedDeltaRuleStep::entry_size(rule.key_dim, rule.value_dim);
  }
};

// Runs a step of plain decoding, in which each sequence has one row and never rolls back.
void run_one_row_step(CudaDevice& gpu, const DeltaRuleStep& step);

__device__ inline float decay_of(float a_log, float time) {
  return expf(-expf(a_log) * (time > 20 ? time : log1pf(expf(time))));
}

__device__ inline float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

// Loads this lane's four values of a vector that the warp shares.
__device__ inline uint2 load_quad(const bf16* from, int dim) {
  return lane_index() * 4 < dim ? reinterpret_cast<const uint2*>(from)[lane_index()] : uint2{};
}

// Scales such a vector to the norm `length`. The whole warp must call it.
__device__ inline float4 with_length(uint2 packed, float length) {
  const float4 x{low_of(packed.x), high_of(packed.x), low_of(packed.y), high_of(packed.y)};
  const float factor = length * rsqrtf(reduce_lanes(dot(x, x), 32, Sum()) + ops::GatedDeltaRule::kEpsilon);
  return {x.x * factor, x.y * factor, x.z * factor, x.w * factor};
}

}  // namespace draftsmith::cuda
