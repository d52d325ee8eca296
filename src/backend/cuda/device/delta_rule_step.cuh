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

}  // namespace draftsmith::cuda
