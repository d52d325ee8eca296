#include "backend/cuda/device/reduce.cuh"
#include "core/gumbel.h"
#include "ops/sample.h"

// A thread block handles one row of logits, and rereads it from the L2 cache as often as it needs.
namespace draftsmith::cuda {
namespace {

constexpr int kThreads = 1024;

struct Logits {
  const bf16* first;
  int count;
  // Bit b stands for this thread's reads b, b + 32 and so on. It is cleared once a filter has dropped all their logits.
  uint32_t kept = ~0U;

  // Rows are padded, and the padding is read as −∞.
  __device__ Float8 at(int token) const {
    const Float8 x = load8(first + token);
    return token + 8 <= count ? x : make_float8([&](int i) { return token + i < count ? x[i] : -INFINITY; });
  }
  // Calls body(eight logits, the token id of the first) for the kept reads, and returns the bits where it said true.
  template <typename Body>
  __device__ uint32_t for_each_kept(Body body) const {
    uint32_t chosen = 0;
    const auto visit = [&](int read) {
      const int token = (read * kThreads + threadIdx.x) * 8;
      if (body(at(token), token)) chosen |= 1U << read % 32;
    };
    const int reads = (count - static_cast<int>(threadIdx.x) * 8 + kThreads * 8 - 1) / (kThreads * 8);
    if (kept == ~0U) {
#pragma unroll 4
      for (int read = 0; read < reads; ++read) visit(read);
      return chosen;
    }
    for (uint32_t left = kept; left != 0; left &= left - 1) {
      for (int read = __ffs(left) - 1; read < reads; read += 32) visit(read);
    }
    return chosen;
  }
};

__device__ float largest_of(const Float8& x) {
  float largest = x[0];
#pragma unroll
  for (int i = 1; i < 8; ++i) largest = fmaxf(largest, x[i]);
  return largest;
}

struct Best {
  float score = -INFINITY;
  int token = 0;

  __device__ void consider(float new_score, int new_token) {
    if (new_score > score) *this = {new_score, new_token};
  }
  // A token id is below 2^24, so it is exact as a float.
  __device__ Best of_block() const {
    const float max_value = reduce_block(score, Max());
    return {max_value,
            static_cast<int>(-reduce_block(score == max_value ? -static_cast<float>(token) : -INFINITY, Max()))};
  }
};

// These two map BF16 values to integers of the same order and back, so that bisection can run over them.
__device__ int rank_of(float logit) {
  const int bits = __float_as_int(logit) >> 16;
  return bits < 0 ? -(bits & 0x7fff) : bits;
}
__device__ float logit_of(int rank) { return __uint_as_float((rank < 0 ? 0x8000U | -rank : rank) << 16); }

// Sums the weights of the logits at or above `min_value`. `reads` receives the bits of Logits::kept that hold any.
template <typename Weight>
__device__ float weigh_from(const Logits& logits, float min_value, Weight weight, uint32_t& reads) {
  float sum = 0;
  reads = logits.for_each_kept([&](const Float8& x, int) {
    if (largest_of(x) < min_value) return false;
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += x[i] >= min_value ? weight(x[i]) : 0;
    return true;
  });
  return reduce_block(sum, Sum());
}

// Returns a threshold that at least `count` logits reach, found from each thread's largest alone.
__device__ float bound_top_k(float own_largest, float largest, int count) {
  int enough = -0x7f7f;
  for (int too_high = rank_of(largest) + 1; too_high - enough > 1;) {
    const int middle = (enough + too_high) >> 1;
    (__syncthreads_count(own_largest >= logit_of(middle)) >= count ? enough : too_high) = middle;
  }
  return logit_of(enough);
}

// Finds by bisection the largest threshold such that the weights of the logits at or above it sum to at least `wanted`.
// `min_value` must be such a threshold.
template <typename Weight>
__device__ float find_min_kept(Logits& logits, float min_value, float largest, float wanted, Weight weight) {
  int enough = rank_of(min_value);
  for (int too_high = rank_of(largest) + 1; too_high - enough > 1;) {
    const int middle = (enough + too_high) >> 1;
    uint32_t reads = 0;
    const bool is_enough = weigh_from(logits, logit_of(middle), weight, reads) >= wanted;
    (is_enough ? enough : too_high) = middle;
    if (is_enough) logits.kept = reads;
  }
  return logit_of(enough);
}

// Maps a logit to its weight in the softmax at a temperature.
struct SoftmaxWeight {
  float largest;
  float sharpness;

  __device__ float operator()(float logit) const { return __expf((logit - largest) * sharpness); }
};

// Returns the smallest logit that top-k and top-p keep, and narrows logits.kept.
__device__ __forceinline__ float apply_filters(Logits& logits, float own_largest, float largest,
                                               const ops::Sampling& sampling) {
  float min_value = logit_of(-0x7f7f);
  if (sampling.top_k > 0 && sampling.top_k < logits.count) {
    const auto one = [](float) { return 1.0F; };
    min_value = bound_top_k(own_largest, largest, sampling.top_k);
    if (own_largest < min_value) logits.kept = 0;
    // This call only narrows logits.kept, so that the bisection reads few logits.
    weigh_from(logits, min_value, one, logits.kept);
    min_value = find_min_kept(logits, min_value, largest, sampling.top_k, one);
  }
  if (sampling.top_p < 1) {
    const SoftmaxWeight weight{largest, 1 / sampling.temperature};
    const float total = weigh_from(logits, min_value, weight, logits.kept);
    min_value = find_min_kept(logits, min_value, largest, sampling.top_p * total, weight);
  }
  return min_value;
}

__global__ void __launch_bounds__(kThreads) sample_kernel(Rows<const bf16> rows, int vocabulary, ops::Sampling sampling,
                                                          const uint64_t* keys, int32_t* tokens) {
  Logits logits{rows[blockIdx.x], vocabulary};
  Best top;
  bool finite = true;
  logits.for_each_kept([&](const Float8& x, int token) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      top.consider(x[i], token + i);
      finite = finite && (isfinite(x[i]) || token + i >= vocabulary);
    }
    return true;
  });
  const float own_largest = top.score;
  top = top.of_block();
  int chosen = __syncthreads_and(finite) ? top.token : ops::Sample::kNotFinite;

  if (sampling.temperature > 0 && chosen != ops::Sample::kNotFinite) {
    const float sharpness = 1 / sampling.temperature;
    const float min_value = apply_filters(logits, own_largest, top.score, sampling);
    const uint64_t key = keys[blockIdx.x];
    Best drawn{-INFINITY, top.token};
    logits.for_each_kept([&](const Float8& x, int token) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (x[i] >= min_value) drawn.consider((x[i] - top.score) * sharpness + gumbel_draw(key, token + i), token + i);
      }
      return true;
    });
    chosen = drawn.of_block().token;
  }
  if (threadIdx.x == 0) tokens[blockIdx.x] = chosen;
}

void sample(CudaDevice& gpu, const ops::Sample& op) {
  DS_CHECK(op.logits.stride % 8 == 0);
  gpu.launch(sample_kernel, {static_cast<unsigned>(op.logits.rows), kThreads}, op.logits, op.logits.cols, op.sampling,
             op.keys.row<uint64_t>(), op.tokens.row<int32_t>());
}

__device__ float largest_of_thread(const Logits& logits) {
  float largest = -INFINITY;
  logits.for_each_kept([&](const Float8& x, int) {
    largest = fmaxf(largest, largest_of(x));
    return true;
  });
  return largest;
}

// These two give a token's probability under the drafter. The whole thread block must construct them.
class DenseDraft {
 public:
  struct Table {
    Rows<const bf16> logits;
    int count;
  };

  __device__ DenseDraft(const Table& table, int row, float sharpness) : first_(table.logits[row]) {
    const Logits logits{first_, table.count};
    weight_ = {reduce_block(largest_of_thread(logits), Max()), sharpness};
    uint32_t reads = 0;
    total_ = weigh_from(logits, logit_of(-0x7f7f), weight_, reads);
  }
  __device__ float operator()(int token) const { return weight_(__bfloat162float(first_[token])) / total_; }

 private:
  const bf16* first_;
  SoftmaxWeight weight_;
  float total_;
};

class SparseDraft {
 public:
  struct Table {
    Rows<const float> logits;
    Rows<const int32_t> ids;
    int count;
  };

  __device__ SparseDraft(const Table& table, int row, float sharpness)
      : logits_(table.logits[row]), ids_(table.ids[row]), count_(table.count), weight_{-INFINITY, sharpness} {
    for (int place = 0; place < count_; ++place) weight_.largest = fmaxf(weight_.largest, logits_[place]);
    for (int place = 0; place < count_; ++place) total_ += weight_(logits_[place]);
  }
  __device__ float operator()(int token) const {
    for (int place = 0; place < count_; ++place) {
      if (ids_[place] == token) return weight_(logits_[place]) / total_;
    }
    return 0;
  }

 private:
  const float* logits_;
  const int32_t* ids_;
  int count_;
  SoftmaxWeight weight_;
  float total_ = 0;
};

template <typename Drafter>
__global__ void __launch_bounds__(kThreads)
    rejection_kernel(Rows<const bf16> rows, int vocabulary, ops::Sampling sampling, const uint64_t* keys,
                     const ops::RejectionSample::Draft* drafts, typename Drafter::Table table, int32_t* tokens) {
  const ops::RejectionSample::Draft draft = drafts[blockIdx.x];
  // Every thread reads this token before the barriers below, after which thread 0 writes it.
  if (tokens[draft.row] == ops::Sample::kNotFinite) return;
  Logits logits{rows[draft.row], vocabulary};
  const float own_largest = largest_of_thread(logits);
  const SoftmaxWeight weight{reduce_block(own_largest, Max()), 1 / sampling.temperature};
  const float min_value = apply_filters(logits, own_largest, weight.largest, sampling);
  const float total = weigh_from(logits, min_value, weight, logits.kept);
  const auto p = [&](float logit) { return logit >= min_value ? weight(logit) / total : 0; };
  const Drafter q(table, draft.draft_row, weight.sharpness);

  const uint64_t key = keys[draft.row];
  const float of_draft = p(__bfloat162float(logits.first[draft.token]));
  if (of_draft > 0 && of_draft >= q(draft.token) * fine_uniform_draw(mix(key - 1))) {
    if (threadIdx.x == 0) tokens[draft.row] = draft.token;
    return;
  }
  Best drawn;
  logits.for_each_kept([&](const Float8& x, int token) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (x[i] < min_value) continue;
      if (const float rest = p(x[i]) - q(token + i); rest > 0)
        drawn.consider(logf(rest) + gumbel_draw(key, token + i), token + i);
    }
    return true;
  });
  drawn = drawn.of_block();
  if (threadIdx.x == 0 && drawn.score > -INFINITY) tokens[draft.row] = drawn.token;
}

template <typename Drafter>
void launch_rejection(CudaDevice& gpu, const ops::RejectionSample& op, const typename Drafter::Table& table) {
  const ops::Sample& target = op.sample;
  gpu.launch(rejection_kernel<Drafter>, {static_cast<unsigned>(op.drafts.rows), kThreads}, target.logits,
             target.logits.cols, target.sampling, target.keys.row<uint64_t>(),
             op.drafts.row<ops::RejectionSample::Draft>(), table, target.tokens.row<int32_t>());
}

void rejection_sample(CudaDevice& gpu, const ops::RejectionSample& op) {
  const auto count = static_cast<int>(op.draft_logits.cols);
  DS_CHECK(op.sample.logits.stride % 8 == 0 && (op.draft_ids || op.draft_logits.stride % 8 == 0));
  if (op.draft_ids) return launch_rejection<SparseDraft>(gpu, op, {op.draft_logits, op.draft_ids, count});
  launch_rejection<DenseDraft>(gpu, op, {op.draft_logits, count});
}

__global__ void __launch_bounds__(256) penalty_kernel(Rows<bf16> logits, ops::Penalties penalties,
                                                      const ops::Penalise::Occurrence* occurrences, int count) {
  if (global_thread() >= count) return;
  const ops::Penalise::Occurrence seen = occurrences[global_thread()];
  bf16& logit = logits[seen.row][seen.token];
  logit = __float2bfloat16(penalties.apply(__bfloat162float(logit), seen.times_in_answer));
}

void penalise(CudaDevice& gpu, const ops::Penalise& op) {
  gpu.launch(penalty_kernel, {blocks_for(op.occurrences.rows)}, op.logits, op.penalties,
             op.occurrences.row<ops::Penalise::Occurrence>(), op.occurrences.rows);
}

}  // namespace

void register_sample(Device& device) {
  device.register_op(sample);
  device.register_op(rejection_sample);
  device.register_op(penalise);
}

}  // namespace draftsmith::cuda
