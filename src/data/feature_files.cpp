#include "data/feature_files.h"

#include <algorithm>
#include <format>

#include "core/error.h"
#include "data/vllm_states.h"

namespace draftsmith {
namespace {

class ShardFolder final : public FeatureFiles {
 public:
  ShardFolder(const std::filesystem::path& folder, const FeatureManifest& manifest, std::span<const SampleView> all) {
    std::vector<std::string> missing;
    for (size_t index = 0; index < manifest.shards.size(); ++index) {
      if (std::string name = FeatureManifest::shard_name(index); !is_present(folder / name))
        missing.push_back(std::move(name));
    }
    if (!missing.empty()) {
      throw UserError(folder.string(),
                      std::format("lacks {} of its {} shards, the first being {}", missing.size(),
                                  manifest.shards.size(), missing[0]),
                      "let every part of `draftsmith extract` finish, and gather their shards in this folder");
    }
    const std::string id = manifest.id();
    for (size_t index = 0; index < manifest.shards.size(); ++index) {
      shards_.emplace_back(folder, manifest, id, index, all);
      starts_.push_back(manifest.shards[index].first);
    }
  }

  void read(int64_t sample_number, const FeatureBytes& out) const override {
    shards_[std::ranges::upper_bound(starts_, sample_number) - starts_.begin() - 1].read(sample_number, out);
  }

 private:
  std::vector<ShardReader> shards_;
  std::vector<int64_t> starts_;
};

}  // namespace

std::unique_ptr<FeatureFiles> FeatureFiles::open(const std::filesystem::path& folder, const FeatureManifest& manifest,
                                                 std::span<const SampleView> all) {
  if (manifest.is_from_vllm) return open_vllm_states(folder, manifest, all);
  return std::make_unique<ShardFolder>(folder, manifest, all);
}

}  // namespace draftsmith
