#pragma once

#include "decode/generator.h"

namespace draftsmith {

// Holds the mean time of a decode step, with its drafting.
struct StepTime {
  // A machine's speed drifts by about this share from one measurement to the next, however many steps each has.
  static constexpr double kDrift = 0.02;

  double seconds = 0;
  double error = kDrift;  // the relative standard error
};

// Times decode steps of all the contexts at once, for each of the ascending counts of draft tokens. Returns nothing if
// the memory does not hold them all.
std::vector<StepTime> time_steps(Target& target, Proposer* proposer, Generator::Settings settings,
                                 const std::vector<std::vector<int32_t>>& contexts, const std::vector<int32_t>& counts);

}  // namespace draftsmith
