#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "data/epoch_order.h"
#include "data/micro_batcher.h"
#include "data/replay_order.h"

namespace draftsmith {

// Decides which samples each optimiser step holds. Any step can be built at any time, and always comes out the same.
class BatchPlan {
 public:
  struct Settings {
    int64_t batch_tokens = 0;
    int64_t micro_batch_tokens = 0;
    double anchor_rate = 0;
    int64_t steps = 0;  // 0: as many as the epochs take
    int64_t epochs = 0;
    uint64_t seed = 0;
    int64_t data_shards = 1;             // changes how a step is divided, and not what it holds
    int64_t prefix_cache_tokens = 0;     // likewise; see MicroBatcher
    bool whole_sessions = false;         // see SessionIndex
    std::vector<double> source_weights;  // see EpochOrder
    int64_t replay = 1;                  // see ReplayOrder
    int64_t replay_window = 0;           // in tokens
  };

  // The plan keeps a view of the samples, so they must outlive it.
  BatchPlan(std::span<const SampleView> samples, const Settings& settings);

  // A very long run is planned only for its first epochs, and the totals that it was not given are scaled from those.
  int64_t steps() const { return steps_; }
  int64_t tokens() const { return tokens_; }
  int64_t tokens_before(int64_t step) const;
  // Returns the tokens of the first epoch, or of as much of it as the run takes. No replay window is longer.
  int64_t tokens_per_epoch() const { return first_epochs_.front()->end.tokens; }
  int64_t most_tokens_in_step() const { return most_tokens_in_step_; }
  const BatchBounds& bounds() const { return bounds_; }
  // Returns the prefixes that the prefix cache keeps from step to step, or null.
  const std::shared_ptr<const PrefixTree>& common_prefixes() const { return common_; }
  // Steps and epochs count from 0.
  int64_t epoch_of(int64_t step) const { return step_at(step)->epoch; }
  std::vector<Batch> micro_batches(int64_t step) const;
  std::vector<MicroBatchSamples> micro_batch_samples_of(int64_t step) const { return step_at(step)->micro_batches; }
  std::span<const SampleView> samples() const { return samples_; }
  SampleIndices samples_of(int64_t step) const;
  // Builds batches from some of a step's samples, with the anchors and the noise that they have in that step.
  std::vector<Batch> batches_of(int64_t step, std::span<const MicroBatchSamples> micro_batches) const;

 private:
  struct Step {
    int64_t epoch;
    int64_t tokens_before;
    std::vector<MicroBatchSamples> micro_batches;
  };

  struct Position {
    int64_t epoch = 0;
    int64_t step = 0;
    int64_t tokens = 0;
  };
  struct Epoch {
    Position start;
    Position end;  // where the next epoch starts
    std::vector<Step> steps;
  };

  void plan_fresh_steps();
  std::shared_ptr<const Epoch> pack_epoch(const Position& start) const;
  BatchBounds bounds_of(const SampleIndices& micro_batch) const;
  BatchBounds bounds_of_any_packing() const;
  // Threads may call this at once.
  std::shared_ptr<const Step> fresh_step_at(int64_t step) const;
  std::shared_ptr<const Step> step_at(int64_t step) const { return fresh_step_at(replay_.at(step).fresh_step); }

  std::span<const SampleView> samples_;
  Settings settings_;
  SessionIndex sessions_;
  EpochOrder order_;
  std::shared_ptr<const PrefixTree> common_;
  MicroBatcher micro_batcher_;
  std::vector<int64_t> anchors_;  // by sample
  std::vector<std::shared_ptr<const Epoch>> first_epochs_;
  // Later epochs are packed when they are reached, and only the latest few are kept.
  mutable std::mutex mutex_;
  mutable std::deque<std::shared_ptr<const Epoch>> recent_epochs_;
  ReplayOrder replay_;
  int64_t fresh_steps_ = 0;
  int64_t fresh_tokens_ = 0;
  int64_t steps_ = 0;
  BatchBounds bounds_;
  int64_t tokens_ = 0;
  int64_t most_tokens_in_step_ = 0;
};

}  // namespace draftsmith
