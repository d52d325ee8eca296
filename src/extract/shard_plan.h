#pragma once

#include "data/feature_manifest.h"
#include "data/sample.h"

namespace draftsmith {

using SampleRun = std::span<const SampleView>;

// Splits the samples into forward passes of at most `tokens` tokens. The order is kept, so that features can be written
// as they are computed. A longer sample gets a pass of its own.
std::vector<SampleRun> cut_into_passes(SampleRun samples, int64_t tokens);
SampleRun first_pass(SampleRun samples, int64_t tokens);
int64_t tokens_in(SampleRun samples);

// Splits the samples into shards. The result is the same on every machine.
std::vector<FeatureManifest::Shard> plan_shards(SampleRun samples, const FeatureShape& shape, double bytes_each);

}  // namespace draftsmith
