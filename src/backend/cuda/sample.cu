#include "backend/cuda/device/reduce.cuh"
#include "core/random.h"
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
    const auto weight = [&](float logit) { return __expf((logit - top.score) * sharpness); };
    float min_value = logit_of(-0x7f7f);
    if (sampling.top_k > 0 && sampling.top_k < vocabulary) {
      const auto one = [](float) { return 1.0F; };
      min_value = bound_top_k(own_largest, top.score, sampling.top_k);
      if (own_largest < min_value) logits.kept = 0;
      // This call only narrows logits.kept, so that the bisection reads few logits.
      weigh_from(logits, min_value, one, logits.kept);
      min_value = find_min_kept(logits, min_value, top.score, sampling.top_k, one);
    }
    if (sampling.top_p < 1) {
      const float total = weigh_from(logits, min_value, weight, logits.kept);
      min_value = find_min_kept(logits, min_value, top.score, sampling.top_p * total, weight);
    }

    const uint64_t key = keys[blockIdx.x];
    Best drawn{-INFINITY, top.token};
    logits.for_each_kept([&](const Float8& x, int token) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (x[i] >= min_value)
          drawn.consider((x[i] - top.score) * sharpness - logf(-log1pf(-fine_uniform_draw(mix(key + token + i)))),
                         token + i);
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
  device.register_op(penalise);
}

}  // namespace draftsmith::cuda
