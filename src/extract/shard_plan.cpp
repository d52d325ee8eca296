#include "extract/shard_plan.h"

#include <algorithm>

#include "data/packing.h"

namespace draftsmith {

SampleRun first_pass(SampleRun samples, int64_t tokens) {
  size_t count = 1;
  for (int64_t taken = std::ssize(samples[0].tokens); count < samples.size(); ++count) {
    taken += std::ssize(samples[count].tokens);
    if (taken > tokens) break;
  }
  return samples.first(count);
}

std::vector<SampleRun> cut_into_passes(SampleRun samples, int64_t tokens) {
  std::vector<SampleRun> passes;
  for (; !samples.empty(); samples = samples.subspan(passes.back().size()))
    passes.push_back(first_pass(samples, tokens));
  return passes;
}

int64_t tokens_in(SampleRun samples) {
  int64_t tokens = 0;
  for (const SampleView& sample : samples) tokens += std::ssize(sample.tokens);
  return tokens;
}

std::vector<FeatureManifest::Shard> plan_shards(SampleRun samples, const FeatureShape& shape, double bytes_each) {
  const int64_t max_tokens =
      std::clamp<int64_t>(static_cast<int64_t>(bytes_each) / shape.bytes(1), 1, int64_t{1} << 26U);
  std::vector<FeatureManifest::Shard> shards;
  // A shard ends where a forward pass of the usual size ends, so that no shard finishes with a small pass.
  for (const SampleRun pass : cut_into_passes(samples, std::min(max_tokens, kUsualPassTokens))) {
    const int64_t tokens = tokens_in(pass);
    if (shards.empty() || shards.back().tokens + tokens > max_tokens) shards.push_back({.first = pass[0].number});
    shards.back().samples += std::ssize(pass);
    shards.back().tokens += tokens;
  }
  return shards;
}

}  // namespace draftsmith
