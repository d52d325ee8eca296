#pragma once

#include <deque>
#include <future>

#include "data/batch_plan.h"
#include "data/feature_files.h"
#include "dist/communicator.h"
#include "features/feature_source.h"
#include "model/target/target.h"

namespace draftsmith {

// Reads features from the files that `extract` or vLLM wrote.
class StoredFeatures final : public FeatureSource {
 public:
  // A dry run needs no call to open().
  StoredFeatures(Target& target, const FeatureShape& shape)
      : device_(target.device()), target_(target), shape_(shape) {}

  void open(const std::filesystem::path& folder, const FeatureManifest& manifest, std::span<const SampleView> all,
            int64_t max_rows);
  // Starts prefetching this rank's micro-batches. A batch that is not in the plan is read when it is asked for.
  void read_ahead(const BatchPlan& plan, int64_t first_step, const Communicator& comm);

  void compute_features(const Batch& batch, const Tensor& features) override;
  int64_t feature_width() const override { return shape_.states * shape_.hidden; }

  double seconds_waited() const { return seconds_waited_; }

 private:
  static constexpr size_t kReadsAhead = 3;
  struct Read {
    std::vector<int64_t> samples;
    Memory memory;
    std::future<FeatureBytes> done;
  };

  FeatureBytes read(const std::vector<int64_t>& samples, std::byte* memory) const;
  void start_next_read(Memory memory);
  void upload(const FeatureBytes& bytes, const Tensor& features);

  Device& device_;
  Target& target_;
  FeatureShape shape_;
  bool needs_final_norm_ = false;
  std::span<const SampleView> all_;
  std::unique_ptr<FeatureFiles> files_;
  int64_t buffer_bytes_ = 0;
  Memory spare_;
  double seconds_waited_ = 0;

  const BatchPlan* plan_ = nullptr;
  const Communicator* comm_ = nullptr;
  int64_t next_step_ = 0;
  size_t next_micro_batch_ = 0;
  std::deque<Read> ahead_;
};

}  // namespace draftsmith
