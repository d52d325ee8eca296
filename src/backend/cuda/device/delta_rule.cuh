#pragma once

#include "backend/cuda/device/mma.cuh"
#include "ops/delta_net.h"

// The gated delta rule in its chunked form (Yang et al., 2024, arXiv:2406.06484), with chunks of 64 tokens. With G the
// running sum of the gates in a chunk and D_ij = e^(G_i − G_j) for i ≥ j, a chunk maps its values V and the state S
// before it to
//   V' = T (V − e^G ⊙ K S),   O = e^G ⊙ Q S + P V',   S ← e^(G_last) S + Kᵀ (e^(G_last − G) ⊙ V'),
// where P = D ⊙ Q Kᵀ and T = (D ⊙ (I + β ⊙ strictLower(K Kᵀ))⁻¹) diag(β). The gates stay outside the inverse, so only
// differences that are at most 0 are exponentiated. The prepare kernel computes T and P for all chunks at once, and the
// scan kernel then runs through each document's chunks in order. Q and K are never normalised in memory: their norms
// are folded into the factors.
namespace draftsmith::cuda {

constexpr int kChunk = 64;
constexpr int kHeadDim = 128;  // a narrower head is padded with zeros

using HeadTile = Tile<kChunk, kHeadDim>;

// A lower-triangular 64 by 64 matrix, stored as its ten 16 by 16 squares on and below the diagonal. In a square, entry
// j + 16 h holds rows 8 h to 8 h + 7 of column j, so that lane l of ldmatrix reads entry l.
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
  const ops::SequenceSlot* sequence_slots;
  Rows<float> states;
  int documents, key_heads, value_heads, key_dim, value_dim;
  ChunkRecord* records = nullptr;  // [chunk slots, value heads]; see first_slot()

  static DeltaRule of(const ops::GatedDeltaRule& op);
  // Allocates the records in the arena, and queues the prepare kernel that fills them.
  static DeltaRule prepare(CudaDevice& gpu, const ops::GatedDeltaRule& op);

  // Returns the slot in `records` of a document's first chunk. Every document starts a new chunk. This formula numbers
  // the chunks without a table, and leaves at most one slot unused for each document.
  __device__ int first_slot(int document) const { return offsets[document] / kChunk + document; }
  __device__ ChunkRecord& record(int slot, int head) const { return records[int64_t{slot} * value_heads + head]; }

  __device__ float* state_row(int slot, int head, int dim) const {
    return states[slot] + (head * value_dim + dim) * key_dim;
  }
  // Loads the warp's 16 rows of Sᵀ, if the document continues a stored state.
  __device__ void load_state(Strip<kHeadDim>& state, int document, int head, int first_dim) const {
    const int slot = states ? sequence_slots[document].initial_slot : -1;
    if (slot < 0) return;
    state.for_each([&](float& sum, int group, int element) {
      const int dim = first_dim + warp_index() * 16 + state.row(element);
      if (dim < value_dim && state.col(group, element) < key_dim)
        sum = state_row(slot, head, dim)[state.col(group, element)];
    });
  }
  // Stores the warp's 16 rows of Sᵀ, if the caller asked for the final states.
  __device__ void store_state(Strip<kHeadDim>& state, int document, int head, int first_dim) const {
    if (!states || sequence_slots[document].slot < 0) return;
    state.for_each([&](float sum, int group, int element) {
      const int dim = first_dim + warp_index() * 16 + state.row(element);
      if (dim < value_dim && state.col(group, element) < key_dim)
        state_row(sequence_slots[document].slot, head, dim)[state.col(group, element)] = sum;
    });
  }
};

// Adds a matmul of 16 by 8 by 8 in TF32. A lane gives two neighbouring depths of its two rows, and of its column.
__device__ inline void multiply_add_tf32(float (&sums)[4], float2 first_row, float2 second_row, float2 column) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(first_row.x)), "r"(__float_as_uint(second_row.x)), "r"(__float_as_uint(first_row.y)),
        "r"(__float_as_uint(second_row.y)), "r"(__float_as_uint(column.x)), "r"(__float_as_uint(column.y)));
}

__device__ inline void scale_columns(Strip<kChunk>& strip, const float* factors) {
  strip.for_each([&](float& sum, int group, int element) {
    const float2 pair = *reinterpret_cast<const float2*>(factors + strip.col(group, 0));
    sum *= element % 2 == 0 ? pair.x : pair.y;
  });
}

// Turns `residual` from (K S)ᵀ into (V − e^G ⊙ K S)ᵀ, for the warp's 16 columns of `values`.
template <typename TileType>
__device__ void subtract_from_values(Strip<kChunk>& residual, const ChunkRecord& record, const TileType& values) {
  scale_columns(residual, record.key_factor);
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const Fragment v = load_left_transposed(values, 16 * step, warp_index());
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float* pair = &residual.sums[2 * step + i / 2][i % 2 * 2];
      pair[0] = low_of(v.pairs[i]) - pair[0];
      pair[1] = high_of(v.pairs[i]) - pair[1];
    }
  }
}

void portable_scan(CudaDevice& gpu, const DeltaRule& p);

}  // namespace draftsmith::cuda
