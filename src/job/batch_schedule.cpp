#include "job/batch_schedule.h"

#include <algorithm>
#include <numeric>

#include "data/anchors.h"

namespace draftsmith {

BatchSchedule::BatchSchedule(const TrainSettings& settings, const Job& job, const MicroBatcher::Settings& division)
    : plan_(job.samples.train, job.batching(settings, division)),
      bounds_(plan_.bounds()),
      eval_every_(settings.eval_every.value_or(std::max<int64_t>(200, ceil_div(plan_.steps(), 20)))),
      has_init_(!settings.init.empty()) {
  const std::vector<SampleView>& samples = job.samples.held_out;
  const bool has_trees = division.prefix_cache_tokens > 0;
  const SessionIndex sessions(samples, has_trees);
  const MicroBatcher batcher(
      samples, sessions, plan_.common_prefixes(),
      {has_trees ? division.micro_batch_tokens : bounds_.rows, division.data_shards, division.prefix_cache_tokens});
  SampleIndices all(sessions.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<MicroBatchSamples> micro_batches = batcher.divide(
      {std::move(all)}, [&](int64_t index) { return kTokensPerBlock * samples[index].possible_anchors; });
  bounds_.include(batcher.bounds_of(micro_batches));
  held_out_ = batcher.build(micro_batches, [&](Batch& batch, int64_t index) {
    batch.add(samples[index], anchor_candidates(samples[index]));
  });
}

int64_t BatchSchedule::evaluations() const {
  if (held_out_.empty()) return 0;
  return (eval_every_ > 0 ? ceil_div(plan_.steps(), eval_every_) : 1) + (has_init_ ? 1 : 0);
}

bool BatchSchedule::evaluates_after(int64_t step) const {
  return !held_out_.empty() && (step == plan_.steps() || (eval_every_ > 0 && step % eval_every_ == 0));
}

}  // namespace draftsmith
