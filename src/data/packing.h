#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "data/session_index.h"

// A document here is a sample or a session. It is never split, so one that exceeds the capacity gets a pass to itself.
namespace draftsmith {

// The tokens in one pass on a GPU, unless memory or the user requires another size.
constexpr int64_t kUsualPassTokens = 8192;

// On the reference workload, one draft block takes about as long as this many of the target's tokens.
constexpr int64_t kTokensPerBlock = 6;

// Cuts a sequence of documents into optimiser steps, looking a little ahead for documents that fill each gap. The
// packing uses kUsualPassTokens on every machine, so that what a step holds does not depend on the machine.
class StepPacker {
 public:
  StepPacker(std::span<const int64_t> lengths, const SampleIndices& order, int64_t step_tokens);

  bool done() const { return next_ == waiting_.size(); }
  // Returns the passes of the next step.
  std::vector<SampleIndices> take_step();

 private:
  struct Document {
    int64_t index;
    int64_t length;
  };

  void take_pass(int64_t capacity);
  void swap_to_fill(std::span<Document> taken, int64_t gap);

  std::vector<Document> waiting_;
  size_t next_ = 0;
  int64_t step_tokens_;
};

struct MicroBatchSamples {
  int64_t data_shard = 0;
  SampleIndices samples;
  // Consecutive micro-batches with the same number share one prefix tree. −1 stands for none.
  int64_t tree = -1;
  int64_t tree_rows = 0;  // an upper bound
};

using Cost = std::function<int64_t(int64_t index)>;

// Packs the documents into as few passes of `capacity` as it can.
std::vector<SampleIndices> first_fit_decreasing(SampleIndices chosen, int64_t capacity, const Cost& length);
// Returns the cost of the slowest data shard, if the documents are divided among them as evenly as they can be.
int64_t slowest_shard(const SampleIndices& documents, int64_t data_shards, const Cost& cost);

// Divides a step among data shards of nearly equal cost, in micro-batches of at most `capacity` tokens. The given
// `passes` serve as the micro-batches if that is fastest, and otherwise the samples are repacked. In the result, every
// data shard's first micro-batch comes before any second one.
std::vector<MicroBatchSamples> assign_micro_batches(const Cost& length, const std::vector<SampleIndices>& passes,
                                                    int64_t capacity, int64_t data_shards, const Cost& cost);

}  // namespace draftsmith
