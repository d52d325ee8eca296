#pragma once

#include "data/feature_manifest.h"
#include "data/sample.h"
#include "io/files.h"
#include "io/safetensors.h"

// One safetensors file of features. In both classes `all` is the whole token cache, and outlives them.
namespace draftsmith {

// The host's copy of some samples' features, one after the other.
struct FeatureBytes {
  std::span<std::byte> values;
  std::span<std::byte> scales;

  // Laid out in `memory`, which has room for shape.bytes(tokens).
  static FeatureBytes in(std::byte* memory, const FeatureShape& shape, int64_t tokens);
  // Removes so many tokens from the start, and returns them.
  FeatureBytes take(const FeatureShape& shape, int64_t tokens);
};

int64_t shard_file_bytes(const FeatureShape& shape, const FeatureManifest::Shard& shard);

class ShardWriter {
 public:
  ShardWriter(const std::filesystem::path& folder, const FeatureManifest& manifest, size_t index,
              std::span<const SampleView> all);

  // Of the next samples.
  void add(FeatureBytes features);
  // The file appears only now.
  void commit();

 private:
  FeatureShape shape_;
  std::span<const SampleView> samples_;
  AtomicFile out_;
  std::vector<uint64_t> checksums_;
  std::vector<std::byte> scales_;
};

// Every fault of the file is a UserError.
class ShardReader {
 public:
  // Reads the header and the checksums. `id` is the manifest's.
  ShardReader(const std::filesystem::path& folder, const FeatureManifest& manifest, const std::string& id, size_t index,
              std::span<const SampleView> all);

  // Checks what it reads. Safe from many threads.
  void read(int64_t sample_number, const FeatureBytes& out) const;
  void check_all() const;

 private:
  FeatureShape shape_;
  int64_t first_;
  StoredTensor values_;
  StoredTensor scales_;
  std::vector<int64_t> offsets_;
  std::vector<uint64_t> checksums_;
};

// The id of the manifest that a shard was written for; empty if it cannot be told.
std::string manifest_id_of(const std::filesystem::path& shard);

}  // namespace draftsmith
