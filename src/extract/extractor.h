#pragma once

#include <array>
#include <future>

#include "data/feature_shard.h"
#include "extract/prefix_windows.h"
#include "extract/shard_plan.h"
#include "features/online_features.h"
#include "job/job.h"
#include "model/target/target.h"

namespace draftsmith {

// Extracts features on one device. It runs the target while other threads write the earlier results to disk.
class Extractor {
 public:
  struct Passes {
    Precision precision;
    int64_t tokens = 0;
    BatchBounds bounds;
    int64_t bytes = 0;  // the device memory that extraction then needs
    std::shared_ptr<const PrefixWindows> windows;
    Offload offload;
    int64_t host_bytes = 0;  // for what is offloaded
  };

  // Returns the largest passes that fit in memory. If `precision` is auto, a smaller precision is tried too, and then
  // streaming. Throws UserError if nothing fits.
  static Passes fit(Device& device, const TrainSettings& settings, const Job& job, const FeatureShape& shape,
                    const std::string& precision, bool is_resumed);

  Extractor(Device& device, const TrainSettings& settings, const Job& job, const FeatureShape& shape,
            const Passes& passes);

  Target& target() { return target_; }
  int64_t target_tokens() const { return target_tokens_; }
  // Extracts one shard, and may return before the shard is on disk. `done` is called after each forward pass.
  void extract(const FeatureManifest& manifest, size_t index, const std::function<void(SampleRun)>& done);
  void finish();
  double seconds_waited() const { return seconds_waited_; }

 private:
  struct Buffer {
    Memory memory;
    std::shared_future<void> written;
  };

  void run_largest_work();
  // Returns the batch's features, in the arena.
  Tensor compute(const Batch& batch);
  void write(const Batch& batch, const std::shared_ptr<ShardWriter>& writer);
  void wait_for(const std::shared_future<void>& disk);

  Device& device_;
  const TrainSettings& settings_;
  const Job& job_;
  FeatureShape shape_;
  Passes passes_;
  FeatureSpec spec_;
  Target target_;
  OnlineFeatures features_;
  std::array<Buffer, 3> buffers_;
  size_t passes_run_ = 0;
  int64_t target_tokens_;
  std::shared_future<void> last_write_;
  std::shared_future<void> last_commit_;
  double seconds_waited_ = 0;
};

}  // namespace draftsmith
