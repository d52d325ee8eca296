#pragma once

#include <vector>

#include "core/random.h"
#include "data/sample.h"

namespace draftsmith::testing {

// Makes sessions whose samples branch from each other at random positions, after one of a few system prompts that
// branch in turn. Some samples are very short, or a prefix or a copy of another.
inline std::vector<Sample> branching_samples(uint64_t seed, int sessions) {
  uint64_t draws = 0;
  const auto below = [&](size_t limit) { return random_key(seed, draws++) % limit; };
  const auto extended = [&](std::vector<int32_t> tokens, size_t kept, size_t more) {
    tokens.resize(kept);
    while (tokens.size() < kept + more) tokens.push_back(static_cast<int32_t>(below(90)));
    return tokens;
  };
  const std::vector<int32_t> first = extended({}, 0, 150);
  const std::vector prompts{first, first, extended(first, 70, 60), extended(first, 148, 40), extended({}, 0, 2)};
  std::vector<Sample> samples;
  for (int session = 0; session < sessions; ++session) {
    const size_t start = samples.size();
    const std::vector<int32_t>& prompt = prompts[below(prompts.size())];
    samples.push_back({extended(prompt, prompt.size(), 2 + below(120))});
    for (size_t more = below(5); more > 0; --more) {
      const std::vector<int32_t>& other = samples[start + below(samples.size() - start)].tokens;
      const size_t kept = other.size() - below(below(3) == 0 ? other.size() - 1 : 3);
      samples.push_back({extended(other, kept, below(3) == 0 ? below(4) : below(100))});
    }
    for (Sample& sample : std::span(samples).subspan(start)) {
      sample.tokens.resize(std::max<size_t>(sample.tokens.size(), 2));
      sample.loss_mask.assign(sample.tokens.size(), 1);
      sample.conversation = session;
    }
  }
  return samples;
}

}  // namespace draftsmith::testing
