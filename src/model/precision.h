#pragma once

#include <initializer_list>
#include <string_view>

#include "ops/device.h"

namespace draftsmith {

struct Precision {
  std::string_view name;
  DType activations = DType::kBF16;
  bool fp8_target = false;   // the target's projections
  bool fp8_drafter = false;  // in training, the drafter's projections and the head

  // `name` may be auto. Refuses what the device cannot compute.
  static Precision choose(std::string_view name, const Device& device);

  DType target_operands() const { return fp8_target ? DType::kFP8 : activations; }
  // Refuses matrices with a side that FP8 products cannot take.
  void require_fp8_sides(std::initializer_list<int64_t> sides) const;
};

}  // namespace draftsmith
