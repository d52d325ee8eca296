#pragma once

#include <optional>
#include <string>

#include "ops/distillation.h"

namespace draftsmith {

// How a drafter learns, by the values of its flags. What is left empty gets a default.
struct Method {
  std::optional<std::string> optimizer;
  std::optional<std::string> labels;
  std::optional<std::string> loss;
  std::optional<std::string> slot_weights;

  static Method of_paper() { return {"adamw", "data", "ce", "decay"}; }
  // docs/learning.md has the measurements behind it.
  static Method by_default() { return {"muon", "data", "ce", "dpace"}; }
  Method or_else(const Method& defaults) const;
};

// The default is the paper's.
struct Objective {
  bool teacher_labels = false;
  ops::LossMix mix;
  bool dpace = false;

  // A bad --loss is a UserError.
  static Objective of(const Method& whole);
  bool needs_teacher() const { return teacher_labels || mix.needs_teacher(); }
  // As --loss takes it.
  std::string loss_name() const;
};

}  // namespace draftsmith
