#pragma once

#include "data/feature_manifest.h"
#include "data/sample.h"

namespace draftsmith {

using SampleRun = std::span<const SampleView>;

// In order, so that features are written as they come. A sample that is longer than `tokens` stands alone.
std::vector<SampleRun> cut_into_passes(SampleRun samples, int64_t tokens);
int64_t tokens_in(SampleRun samples);

// The same on every machine.
std::vector<FeatureManifest::Shard> plan_shards(SampleRun samples, const FeatureShape& shape, double bytes_each);

}  // namespace draftsmith
