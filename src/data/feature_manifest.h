#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/dtype.h"

// The manifest describes a folder of features as it is once every shard is there. docs/features.md has the format.
namespace draftsmith {

// Each token has one hidden state of `hidden` values for each tapped layer.
struct FeatureShape {
  DType dtype = DType::kBF16;  // or FP8, with a scale for each state
  int64_t states = 0;
  int64_t hidden = 0;

  bool has_scales() const { return dtype == DType::kFP8; }
  int64_t value_bytes(int64_t tokens) const { return tokens * states * hidden * size_of(dtype); }
  int64_t scale_bytes(int64_t tokens) const { return has_scales() ? 4 * tokens * states : 0; }
  int64_t bytes(int64_t tokens) const { return value_bytes(tokens) + scale_bytes(tokens); }
};

struct FeatureManifest {
  static constexpr const char* kName = "manifest.json";
  static constexpr const char* kTokensName = "samples.tokens";
  // A shard holds a consecutive range of the token cache's samples.
  struct Shard {
    int64_t first = 0;
    int64_t samples = 0;
    int64_t tokens = 0;
  };

  std::string target_name;
  std::vector<std::string> data_names;
  // The next three identify the target, the adapter and the data by their content, and not by name.
  std::string target;
  std::string adapter;
  std::string data;
  std::string precision;
  std::vector<int64_t> taps;
  bool final_states = false;  // whether the input of the target's head follows the taps, as one more state
  FeatureShape shape;
  std::vector<Shard> shards;
  // vLLM's files have no manifest, no shards and no samples of their own, and their final states are not normalised.
  bool is_from_vllm = false;

  // A manifest that is missing, damaged or of a later format is a UserError.
  static FeatureManifest read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;

  // Returns every setting that affects the features, keyed by its flag.
  std::map<std::string, std::string> settings() const;
  // Returns a hash of the settings and the list of shards. Each shard file carries it.
  std::string id() const;
  static std::string shard_name(size_t index);
};

}  // namespace draftsmith
