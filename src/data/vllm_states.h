#pragma once

#include "data/feature_files.h"

// vLLM's extraction of hidden states, and the speculators package through it, write one safetensors file for each
// request. docs/features.md has the format.
namespace draftsmith {

// Returns whether the folder has no manifest, and its first safetensors file is such a request's.
bool holds_vllm_states(const std::filesystem::path& folder);
// Describes the folder by its first file. The files do not name their layers, so `taps` must. The samples' fields stay
// empty.
FeatureManifest describe_vllm_states(const std::filesystem::path& folder, const std::vector<int64_t>& taps,
                                     int64_t hidden);
std::unique_ptr<FeatureFiles> open_vllm_states(const std::filesystem::path& folder, const FeatureManifest& manifest,
                                               std::span<const SampleView> all);

}  // namespace draftsmith
