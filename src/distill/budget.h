#pragma once

#include <cmath>
#include <functional>

#include "distill/folder.h"
#include "distill/request.h"

namespace draftsmith {

// Fits a job to --hours. Each stage is sized just before it runs, from a short pilot of itself and the time that is
// left, so that an error in one is made up for by the next. The sizes are recorded, and never change afterwards.
class Budget {
 public:
  // The part of the time that new answers get when every row needs one. At the 27B's prices, the recipe's training
  // costs about one and a half times what the answers do.
  static constexpr double kRegenerationShare = 0.4;
  // A larger budget is not used up, since further passes over the same data gain nothing.
  static constexpr double kMaxTimesTheRecipe = 16;

  struct Pilot {
    double rows = 0;
    double seconds = 0;  // without loading
  };

  Budget(const DistillRequest& request, DistillFolder& folder);

  // An answer that repeats itself can take longer than all the others together, so a share comes with a time limit.
  struct Regeneration {
    double share = 1;  // of the prompts
    double time_limit = INFINITY;
  };

  // Sizes the new answers. `regenerate` makes the first of them, which count towards the result.
  Regeneration size_regeneration(const std::function<Pilot(const Regeneration&)>& regenerate);
  // Sets --steps and --batch-tokens. `train` returns false if it was stopped, and so does this.
  bool size_training(CommandLine& line, const std::function<bool(const CommandLine&)>& train);

 private:
  // Returns the time until the evaluation must start.
  double seconds_left() const;

  const DistillRequest& request_;
  DistillFolder& folder_;
  Json data_;
};

}  // namespace draftsmith
