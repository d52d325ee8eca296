#include "bench/workload.h"

#include <algorithm>

#include "core/random.h"

namespace draftsmith {

std::vector<Sample> Workload::documents(int64_t vocabulary, uint64_t seed) const {
  std::vector<Sample> samples;
  for (int64_t token = 0; token < tokens; ++token) {
    if (token % document_length == 0) samples.emplace_back();
    samples.back().tokens.push_back(
        static_cast<int32_t>(random_key(seed, RandomStream::kBenchmark, token) % vocabulary));
    samples.back().loss_mask.push_back(1);
  }
  return samples;
}

BatchPlan::Settings Workload::batching(uint64_t seed) const {
  return {.batch_tokens = tokens,
          .micro_batch_tokens = tokens,
          .anchor_rate = anchor_rate,
          .steps = warm_up_steps + steps + 1,
          .seed = seed};
}

DrafterConfig benchmark_drafter(const TargetConfig& target, const Workload& workload) {
  DrafterConfig config =
      DrafterConfig::for_target(target, {.block_size = workload.block_size,
                                         .layer_types = {"sliding", "sliding", "sliding", "sliding", "full"},
                                         .arch = workload.arch});
  config.mask_token = target.vocabulary - 1;
  return config;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace draftsmith
