#pragma once

#include "data/session_index.h"

namespace draftsmith {

// Decides the order in which each epoch takes the sessions.
class EpochOrder {
 public:
  // `weights` has one entry for each source, or none. A source with a weight above 0 must have a session.
  EpochOrder(std::span<const SampleView> samples, const SessionIndex& sessions, std::span<const double> weights,
             uint64_t seed);

  // Without weights, an epoch takes every session once. With them it takes about as many, from each source in
  // proportion to its weight. A source then repeats a session only after it has given all its others.
  SampleIndices of_epoch(int64_t epoch) const;

 private:
  struct Source {
    SampleIndices sessions;
    double per_epoch = 0;
  };

  SampleIndices shuffled(SampleIndices sessions, int64_t round) const;

  std::vector<Source> sources_;
  uint64_t seed_;
};

}  // namespace draftsmith
