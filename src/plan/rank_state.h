#pragma once

#include <functional>
#include <optional>

#include "features/online_features.h"
#include "features/rank_features.h"
#include "features/replay_pool.h"
#include "features/stored_features.h"
#include "job/job.h"
#include "model/target/target.h"
#include "train/trainer.h"

namespace draftsmith {

// Holds everything that decides how much memory a rank needs.
struct RunShape {
  TargetConfig target;
  DrafterConfig drafter;
  Precision precision;
  Layout layout;
  BatchBounds bounds;  // `anchors` is for one pass of the drafter
  bool checks_target = true;
  std::optional<FeatureShape> stored;  // the shape of --features
  Objective objective;
  OptimizerSettings optimizer;
  int64_t chunk_tokens = kUsualPassTokens;  // the most rows that the target reads at once
  ReplayPool::Size replay_pool;
  Offload offload;
  const TargetCheckpoint* weights = nullptr;  // null until they have been opened

  static RunShape of(const TrainSettings& settings, const Job& job, const Precision& precision, Layout layout,
                     const BatchBounds& bounds);
  FeatureSpec features() const { return {drafter.taps, objective.needs_teacher()}; }
  // Returns the number of layers that a rank with the target holds.
  int64_t target_layers() const { return stored ? 0 : features().layers_needed(std::ssize(target.layers)); }
};

// Holds what one rank keeps on its device for the whole run. The memory plan is a dry run of this struct.
struct RankState {
  // `drafters` is null on a rank that only runs the target. `allocated` is called with each part's name once that part
  // has been allocated.
  RankState(Device& device, const RunShape& shape, Communicator& world, Communicator* drafters, float noise,
            const std::function<void(std::string)>& allocated);

  // Runs the work that needs the most arena memory. This is for dry runs only.
  void run_largest_work(Device& device, const RunShape& shape);
  FeatureSource& features();

  Target target;
  // Exactly one of the next three is the source of this rank's features.
  std::optional<OnlineFeatures> online;
  std::optional<FeatureReceiver> receiver;
  std::optional<StoredFeatures> stored;
  std::optional<ReplayPool> replay_pool;  // in front of `online`
  std::optional<FeatureSender> sender;
  std::optional<DrafterParameters> drafter;
  std::optional<Trainer> trainer;
};

}  // namespace draftsmith
