#include <span>

#include "bench/routing.h"
#include "core/random.h"

namespace draftsmith {

ImposedRouting::ImposedRouting(Device& device, const ExpertsSpec& spec, int64_t tokens, bool skewed, uint64_t seed)
    : load{skewed ? "skewed" : "even", std::vector<int64_t>(spec.experts)} {
  std::vector<float> values(tokens * spec.experts);
  uint64_t key = random_key(seed, RandomStream::kBenchmark);
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t choice = 0; choice < spec.top_k; ++choice) {
      // Every tenth expert is popular. A small model may run out of one kind, and then takes any expert.
      const bool wants_popular = (token + choice) % 2 == 0;
      for (int64_t attempt = 0;; ++attempt) {
        key = mix(key);
        const auto expert = static_cast<int64_t>(key % spec.experts);
        float& logit = values[token * spec.experts + expert];
        if (logit != 0 || (skewed && attempt < 256 && (expert % 10 == 0) != wants_popular)) continue;
        logit = 1 + static_cast<float>(choice) / 4;
        ++load.tokens[expert];
        break;
      }
    }
  }
  logits = device.allocate_vector(DType::kF32, std::ssize(values), memory).reshaped(tokens, spec.experts);
  device.upload(std::as_bytes(std::span(values)), logits);
}

}  // namespace draftsmith
