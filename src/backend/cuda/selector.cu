#include "backend/cuda/device/reduce.cuh"
#include "core/gumbel.h"
#include "ops/selector.h"

namespace draftsmith::cuda {
namespace {

constexpr int kStrips = 512;
constexpr int kNoId = INT32_MAX;

struct Ranked {
  float value;
  int id;

  __device__ bool beats(Ranked other) const { return value > other.value || (value == other.value && id < other.id); }
};

__device__ Ranked better(Ranked held, Ranked offered) { return offered.beats(held) ? offered : held; }

__device__ Ranked best_of_warp(Ranked own) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    own =
        better(own, {__shfl_xor_sync(kWholeWarp, own.value, distance), __shfl_xor_sync(kWholeWarp, own.id, distance)});
  return own;
}

// Each thread finds the best logit of its strip of the row. One warp then repeatedly takes the best of all strips, and
// rereads only the strip that it came from. Rows are padded, so the last eight values can be read whole.
__global__ void __launch_bounds__(kStrips)
    top_k_kernel(Rows<const bf16> logits, int cols, int count, Rows<int32_t> ids, Rows<float> values) {
  __shared__ Ranked of_strip[kStrips];
  const bf16* row = logits[blockIdx.x];
  Ranked own{-INFINITY, kNoId};
#pragma unroll 4
  for (int col = threadIdx.x * 8; col < cols; col += kStrips * 8) {
    Float8 x = load8(row + col);
    if (col + 8 > cols) x = make_float8([&](int i) { return col + i < cols ? x[i] : -INFINITY; });
    float largest = x[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) largest = fmaxf(largest, x[i]);
    if (largest > own.value) {
      own.value = largest;
#pragma unroll
      for (int i = 7; i >= 0; --i) own.id = x[i] == largest ? col + i : own.id;
    }
  }
  of_strip[threadIdx.x] = own;
  __syncthreads();
  if (warp_index() != 0) return;
  for (int place = 0; place < count; ++place) {
    Ranked best{-INFINITY, kNoId};
    for (int strip = lane_index(); strip < kStrips; strip += 32) best = better(best, of_strip[strip]);
    best = best_of_warp(best);
    const int strip = best.id / 8 % kStrips;
    Ranked next{-INFINITY, kNoId};
    for (int col = (lane_index() * kStrips + strip) * 8; col < cols; col += 32 * kStrips * 8) {
      const Float8 x = load8(row + col);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (col + i < cols && best.beats({x[i], col + i})) next = better(next, {x[i], col + i});
      }
    }
    next = best_of_warp(next);
    __syncwarp();
    if (lane_index() == 0) {
      of_strip[strip] = next;
      ids[blockIdx.x][place] = best.id == kNoId ? 0 : best.id;
      values[blockIdx.x][place] = best.value;
    }
    __syncwarp();
  }
}

void top_k(CudaDevice& gpu, const ops::TopK& op) {
  DS_CHECK(op.logits.stride % 8 == 0);
  gpu.launch(top_k_kernel, {static_cast<unsigned>(op.logits.rows), kStrips}, op.logits, op.logits.cols, op.out.ids.cols,
             op.out.ids, op.out.logits);
}

// A warp handles one row, and each lane holds one candidate.
struct Scorer {
  Rows<const int32_t> ids;
  Rows<const float> logits;
  Rows<const bf16> hidden;
  Rows<const bf16> predecessor;
  Rows<const bf16> successor;
  int count;
  int rank;

  explicit Scorer(const ops::Selector& op)
      : ids(op.candidates.ids),
        logits(op.candidates.logits),
        hidden(op.hidden),
        predecessor(op.predecessor),
        successor(op.successor),
        count(op.candidates.ids.cols),
        rank(op.hidden.cols) {}

  __device__ float score(int64_t row, int previous) const {
    float own = lane_index() < count ? logits[row][lane_index()] : -INFINITY;
#pragma unroll 4
    for (int place = 0; place < count; ++place) {
      float sum = 0;
      for (int col = lane_index() * 8; col < rank; col += 256) {
        const Float8 a = load8(predecessor[previous] + col);
        const Float8 h = load8(hidden[row] + col);
        sum += dot(make_float8([&](int i) { return a[i] * h[i]; }), load8(successor[ids[row][place]] + col));
      }
      sum = reduce_lanes(sum, 32, Sum());
      if (lane_index() == place) own += sum;
    }
    return own;
  }
  // Returns the best score and its token.
  __device__ Ranked choose(int64_t row, float score) const {
    const Ranked best = best_of_warp(better({-INFINITY, kNoId}, {score, lane_index()}));
    return {best.value, ids[row][best.id < count ? best.id : 0]};
  }
};

__global__ void __launch_bounds__(32)
    path_kernel(Scorer scorer, int block_size, const int32_t* anchors, int32_t* tokens, float temperature,
                const uint64_t* keys, Rows<float> scores) {
  const int64_t first = int64_t{blockIdx.x} * block_size;
  int previous = anchors[blockIdx.x];
  if (threadIdx.x == 0) tokens[first] = previous;
  for (int64_t row = first + 1; row < first + block_size; ++row) {
    float score = scorer.score(row, previous);
    if (temperature > 0 && lane_index() < scorer.count) {
      scores[row][lane_index()] = score;
      score = score / temperature + gumbel_draw(keys[row], scorer.ids[row][lane_index()]);
    }
    const Ranked best = scorer.choose(row, score);
    previous = best.id;
    if (threadIdx.x == 0) tokens[row] = isfinite(best.value) ? best.id : ops::SelectPath::kNotFinite;
  }
}

void select_path(CudaDevice& gpu, const ops::SelectPath& op) {
  gpu.launch(path_kernel, {static_cast<unsigned>(op.anchors.cols), 32}, Scorer(op.selector),
             op.tokens.cols / op.anchors.cols, op.anchors.row<int32_t>(), op.tokens.row<int32_t>(), op.temperature,
             op.keys.row<uint64_t>(), op.scores);
}

__global__ void __launch_bounds__(32)
    loss_kernel(Scorer scorer, const int32_t* previous_tokens, int32_t* predictions, const int32_t* labels,
                const float* weights, float* losses, Rows<float> d_scores, Rows<float> gates, Rows<float> d_previous,
                Rows<bf16> d_hidden) {
  __shared__ float d_score[32];
  const int64_t row = blockIdx.x;
  const int previous = previous_tokens[row];
  const float score = scorer.score(row, previous);
  const Ranked best = scorer.choose(row, score);
  if (threadIdx.x == 0) predictions[row] = best.id;
  if (labels == nullptr) return;

  const bool is_candidate = lane_index() < scorer.count;
  const bool labelled = is_candidate && scorer.ids[row][lane_index()] == labels[row];
  const bool counts = __any_sync(kWholeWarp, labelled);
  const float odds = expf(score - best.value);
  const float total = reduce_lanes(odds, 32, Sum());
  const float loss = reduce_lanes(labelled ? best.value + logf(total) - score : 0, 32, Sum());
  if (threadIdx.x == 0) losses[row] = loss;
  d_score[lane_index()] = counts ? weights[row] * (odds / total - (labelled ? 1.0F : 0.0F)) : 0;
  if (is_candidate) d_scores[row][lane_index()] = d_score[lane_index()];
  __syncwarp();
  for (int col = lane_index() * 8; col < scorer.rank; col += 256) {
    Float8 d_gate{};
#pragma unroll 4
    for (int place = 0; place < scorer.count; ++place) {
      const Float8 b = load8(scorer.successor[scorer.ids[row][place]] + col);
      d_gate = make_float8([&](int i) { return d_gate[i] + d_score[place] * b[i]; });
    }
    const Float8 a = load8(scorer.predecessor[previous] + col);
    const Float8 h = load8(scorer.hidden[row] + col);
    store8(gates[row] + col, make_float8([&](int i) { return a[i] * h[i]; }));
    store8(d_previous[row] + col, make_float8([&](int i) { return d_gate[i] * h[i]; }));
    store8(d_hidden[row] + col, make_float8([&](int i) { return d_gate[i] * a[i]; }));
  }
}

void selector_loss(CudaDevice& gpu, const ops::SelectorLoss& op) {
  gpu.launch(loss_kernel, {static_cast<unsigned>(op.previous.cols), 32}, Scorer(op.selector),
             op.previous.row<int32_t>(), op.predictions.row<int32_t>(), op.labels.row<int32_t>(),
             op.weights.row<float>(), op.losses.row<float>(), op.d_scores, op.gates, op.d_previous, op.d_hidden);
}

__global__ void __launch_bounds__(128) add_from_kernel(Rows<const bf16> table, Rows<const int32_t> indices,
                                                       Rows<const float> factors, int count, int cols, Rows<bf16> out) {
  const int64_t row = blockIdx.x;
  for (int col = threadIdx.x * 8; col < cols; col += blockDim.x * 8) {
    Float8 sum = load8(out[row] + col);
#pragma unroll 4
    for (int place = 0; place < count; ++place) {
      const Float8 x = load8(table[indices[row][place]] + col);
      const float factor = factors[row][place];
      sum = make_float8([&](int i) { return sum[i] + factor * x[i]; });
    }
    store8(out[row] + col, sum);
  }
}

void add_from_rows(CudaDevice& gpu, const ops::AddFromRows& op) {
  gpu.launch(add_from_kernel, {static_cast<unsigned>(op.out.rows), 128}, op.table, op.indices, op.factors,
             op.indices.cols, op.out.cols, op.out);
}

constexpr int kOwners = 2048;

// Each row of the table is owned by one warp, which goes through all the entries in order, so no sort or atomics are
// needed. A frequent token's sum stays in registers until the warp reaches an entry for another token.
__global__ void __launch_bounds__(256)
    add_to_kernel(Rows<const float> x, const int32_t* __restrict__ indices, const float* __restrict__ factors,
                  int entries, int count, int cols, Rows<float> table) {
  constexpr int kAtOnce = 8;
  const int owner = blockIdx.x * (blockDim.x / 32) + warp_index();
  const int col = blockIdx.y * 256 + lane_index() * 8;
  int held = -1;
  Float8 sum{};
  const auto put_back = [&] {
    if (held < 0 || col >= cols) return;
    const Float8 before = load8(table[held] + col);
    store8(table[held] + col, make_float8([&](int i) { return before[i] + sum[i]; }));
  };
  for (int first = 0; first < entries; first += 32 * kAtOnce) {
    int seen[kAtOnce];
#pragma unroll
    for (int part = 0; part < kAtOnce; ++part) {
      const int entry = first + 32 * part + lane_index();
      seen[part] = entry < entries ? indices[entry] : -1;
    }
#pragma unroll
    for (int part = 0; part < kAtOnce; ++part) {
      for (unsigned own = __ballot_sync(kWholeWarp, seen[part] % kOwners == owner); own != 0; own &= own - 1) {
        const int lane = __ffs(own) - 1;
        const int entry = first + 32 * part + lane;
        if (const int index = __shfl_sync(kWholeWarp, seen[part], lane); index != held) {
          put_back();
          held = index;
          sum = {};
        }
        const float factor = factors != nullptr ? factors[entry] : 1;
        const Float8 added = col < cols ? load8(x[entry / count] + col) : Float8{};
        sum = make_float8([&](int i) { return sum[i] + factor * added[i]; });
      }
    }
  }
  put_back();
}

void add_to_rows(CudaDevice& gpu, const ops::AddToRows& op) {
  gpu.launch(add_to_kernel, {{kOwners / 8, blocks_for(op.x.cols)}}, op.x, op.indices.row<int32_t>(),
             op.factors.row<float>(), op.indices.size(), op.indices.cols, op.x.cols, op.table);
}

}  // namespace

void register_selector(Device& device) {
  device.register_op(top_k);
  device.register_op(select_path);
  device.register_op(selector_loss);
  device.register_op(add_from_rows);
  device.register_op(add_to_rows);
}

}  // namespace draftsmith::cuda
