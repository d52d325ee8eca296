#include "backend/cuda/device/attention_backward.cuh"
#include "backend/cuda/sm90/queries.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

namespace draftsmith::cuda::sm90 {
namespace {

constexpr int kDim = 128;
constexpr int kKeys = 128;
using Square = Tile<128, kDim>;

__global__ void __launch_bounds__(kThreads, 1)
    query_kernel(const __grid_constant__ AttentionGradients p, const __grid_constant__ CUtensorMap k_map,
                 const __grid_constant__ CUtensorMap v_map) {
  const Square q{dynamic_shared_memory()};
  const Square d_out = q + 1;
  const QueryTile<kQueries, kKeys> queries(p.forward);
  if (!is_producer()) {
    load_own_queries(q, p.forward.q, queries);
    load_own_queries(d_out, p.d_out, queries);
  }
  const KeyStream<kKeys, kDim> keys(d_out.end());
  if (is_producer()) {
    give_up_registers();
    keys.produce(queries, k_map, v_map);
  } else {
    take_registers();
    const int first_query = warp_index() * 16;
    const int group_query = warpgroup_index() * 64;
    const QueryGradient gradient(p, queries, first_query);
    Strip<kDim> d_q{};
    const Turns turns;
    wait_for_warpgroup_copies();
    for (int tile = 0; tile < queries.key_tiles(); ++tile) {
      Strip<kKeys> weights;
      Strip<kKeys> d_scores;
      Operand<kKeys> operand;
      keys.k_ring.wait(tile);
      Turns::take();
      start_product_with_transposed(weights, q, group_query, keys.k(tile));
      keys.v_ring.wait(tile);
      start_product_with_transposed(d_scores, d_out, group_query, keys.v(tile));
      Turns::pass();
      finish_products<1>(weights);
      queries.mask(weights, first_query, tile);
      gradient.weigh(weights);
      finish_products<0>(d_scores);
      keys.v_ring.release(tile);
      gradient.through_softmax(d_scores, weights);
      operand.take(d_scores);
      start_added_product(d_q, operand, keys.k(tile));
      finish_products<0>(d_q);
      keys.k_ring.release(tile);
    }
    QueryGradient::finish(d_q, p, queries, first_query, q);
  }
}

constexpr int kRows = 64;
constexpr int kStages = 4;
using Keys = KeyTile<kKeys, kRows>;
using RowTile = Tile<kRows, kDim>;
constexpr int kStageBytes = 2 * RowTile::kBytes + Keys::kStatisticsBytes;
constexpr int kKeyKernelBytes = 2 * Square::kBytes + kStages * kStageBytes + Ring<kStages>::kBytes + Ring<1>::kBytes;

struct KeyKernelMaps {
  CUtensorMap k, v, q, d_out;
};

__global__ void __launch_bounds__(kThreads, 1)
    key_kernel(const __grid_constant__ AttentionGradients p, const __grid_constant__ KeyKernelMaps maps) {
  const Square k{dynamic_shared_memory()};
  const Square v = k + 1;
  const RowTile buffers{v.end()};
  const auto q = [&](int item) { return buffers + Ring<kStages>::stage(item); };
  const auto d_out = [&](int item) { return q(item) + kStages; };
  const auto statistics = [&](int item) {
    return (buffers + 2 * kStages).base + Ring<kStages>::stage(item) * Keys::kStatisticsBytes;
  };
  const Ring<kStages> ring{buffers.base + kStages * kStageBytes};
  const Ring<1> own_keys{ring.base + Ring<kStages>::kBytes};
  const Keys keys(p);
  if (threadIdx.x == 0) {
    ring.initialise();
    own_keys.initialise();
  }
  __syncthreads();

  int item = 0;
  if (is_producer()) {
    give_up_registers();
    if (threadIdx.x != kConsumerThreads) return;
    own_keys.acquire(0, 2 * Square::kBytes);
    own_keys.copy(0, k, maps.k, keys.first_key(), keys.key_col());
    own_keys.copy(0, v, maps.v, keys.first_key(), keys.key_col());
    for (Keys::Visit visit = keys.begin(); keys.has(visit); visit = keys.after(visit), ++item) {
      ring.acquire(item, kStageBytes);
      ring.copy(item, q(item), maps.q, visit.first_row, visit.head * kDim);
      ring.copy(item, d_out(item), maps.d_out, visit.first_row, visit.head * kDim);
      ring.copy(item, statistics(item), p.statistics[visit.head] + visit.first_row, Keys::kStatisticsBytes);
    }
  } else {
    take_registers();
    const int strip_key = warp_index() * 16;
    const int group_key = warpgroup_index() * 64;
    Strip<kDim> d_k{};
    Strip<kDim> d_v{};
    const Turns turns;
    uint32_t hidden = 0;
    own_keys.wait(0);
    for (Keys::Visit visit = keys.begin(); keys.has(visit); visit = keys.after(visit), ++item) {
      Strip<kRows> weights;
      Strip<kRows> d_scores;
      Operand<kRows> weight_operand;
      Operand<kRows> d_score_operand;
      ring.wait(item);
      Turns::take();
      start_product_with_transposed(weights, k, group_key, q(item));
      start_product_with_transposed(d_scores, v, group_key, d_out(item));
      Turns::pass();
      if (keys.starts_rows(visit)) hidden = keys.hidden_scores(visit, strip_key);
      finish_products<1>(weights);
      keys.weigh(weights, hidden, statistics(item));
      finish_products<0>(d_scores);
      Keys::through_softmax(d_scores, weights, statistics(item));
      weight_operand.take(weights);
      d_score_operand.take(d_scores);
      start_added_product(d_v, weight_operand, d_out(item));
      start_added_product(d_k, d_score_operand, q(item));
      finish_products<0>(d_k, d_v);
      ring.release(item);
    }
    keys.finish(d_k, d_v, strip_key, k);
  }
}

void attention_backward(CudaDevice& gpu, const ops::AttentionBackward& op) {
  const ops::Attention& forward = op.forward;
  if (forward.head_dim != kDim) {
    portable_attention_backward(gpu, op);
    return;
  }
  const AttentionGradients p = AttentionGradients::prepare(gpu, op, kKeys);
  const KeyKernelMaps maps{panel_map(gpu, forward.k, kKeys), panel_map(gpu, forward.v, kKeys),
                           panel_map(gpu, forward.q, kRows), panel_map(gpu, op.d_out, kRows)};
  gpu.launch(key_kernel, {p.key_grid(kKeys), kThreads, kKeyKernelBytes}, p, maps);
  gpu.launch(query_kernel,
             {p.forward.query_grid(forward, kQueries), kThreads, 2 * Square::kBytes + KeyStream<kKeys, kDim>::kBytes},
             p, maps.k, maps.v);
}

}  // namespace

void offer_attention_backward(Device& device) { device.offer(attention_backward); }

}  // namespace draftsmith::cuda::sm90
