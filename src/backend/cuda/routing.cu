#include "backend/cuda/cuda_device.h"
#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/device/vector.cuh"
#include "ops/experts.h"

namespace draftsmith::cuda {
namespace {

// Maps logits to unsigned keys of the same order. No logit maps to 0, which marks an expert that is taken or absent.
__device__ unsigned key_of(float logit) {
  const unsigned bits = __float_as_uint(logit + 0.0F);
  return max(1U, bits >> 31 != 0 ? ~bits : bits | 1U << 31);
}

// A warp routes one token. Lane j keeps its choice j.
template <int kPerLane>
__global__ void __launch_bounds__(256)
    route_kernel(Rows<const float> logits, int tokens, int count, int top_k, bool renormalise, int32_t* experts,
                 float* weights, const float* bias, const float* expert_scales) {
  const int64_t token = global_thread() / 32;
  if (token >= tokens) return;
  const auto logit_of = [&](int expert) { return logits[token][expert] + (bias != nullptr ? bias[expert] : 0); };
  float values[kPerLane];
  unsigned keys[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int expert = i * 32 + lane_index();
    values[i] = expert < count ? logit_of(expert) : -INFINITY;
    keys[i] = expert < count ? key_of(values[i]) : 0;
  }

  int chosen = 0;
  for (int choice = 0; choice < top_k; ++choice) {
    unsigned best = 0;
    int expert = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (keys[i] > best) {
        best = keys[i];
        expert = i * 32 + lane_index();
      }
    }
    expert = __reduce_min_sync(kWholeWarp, best == __reduce_max_sync(kWholeWarp, best) ? expert : count);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (expert == i * 32 + lane_index()) keys[i] = 0;
    }
    if (lane_index() == choice) chosen = expert;
  }

  const float logit = logit_of(chosen);
  const float largest = __shfl_sync(kWholeWarp, logit, 0);
  const float weight = lane_index() < top_k ? expf(logit - largest) : 0;
  float sum = renormalise ? weight : 0;
  if (!renormalise) {
#pragma unroll
    for (const float value : values) sum += expf(value - largest);
  }
  sum = reduce_lanes(sum, 32, Sum());
  if (lane_index() >= top_k) return;
  experts[token * top_k + lane_index()] = chosen;
  weights[token * top_k + lane_index()] = weight / sum * (expert_scales != nullptr ? expert_scales[chosen] : 1);
}

void route_tokens(CudaDevice& gpu, const ops::RouteTokens& op) {
  CudaDevice::require_at_most(1024, op.logits.cols, "the number of experts");
  CudaDevice::require_at_most(32, op.experts.cols, "the number of experts for each token");
  gpu.launch(op.logits.cols <= 256 ? route_kernel<8> : route_kernel<32>, {blocks_for(op.logits.rows, 8)}, op.logits,
             op.logits.rows, op.logits.cols, op.experts.cols, op.renormalise, op.experts.row<int32_t>(),
             op.weights.row<float>(), op.bias.row<float>(), op.expert_scales.row<float>());
}

}  // namespace

void register_routing(Device& device) { device.register_op(route_tokens); }

}  // namespace draftsmith::cuda
