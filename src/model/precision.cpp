#include "model/precision.h"

#include <algorithm>
#include <array>
#include <format>

#include "ops/quantise.h"

namespace draftsmith {

Precision Precision::choose(std::string_view name, const Device& device) {
  static constexpr std::array kAll{Precision{"fp32", DType::kF32}, Precision{"bf16"},
                                   Precision{.name = "fp8-target", .fp8_target = true},
                                   Precision{.name = "fp8", .fp8_target = true, .fp8_drafter = true}};
  if (name == "auto") name = device.preferred_dtype() == DType::kBF16 ? "bf16" : "fp32";
  const auto* chosen = std::ranges::find(kAll, name, &Precision::name);
  if (chosen == kAll.end()) {
    throw UserError("--precision", std::format("'{}' is not a precision", name),
                    "pass auto, fp32, bf16, fp8-target or fp8");
  }
  if (chosen->activations == DType::kF32 && device.is_gpu()) {
    throw UserError("--precision", "fp32 runs only on the CPU", "pass --precision bf16, or --device cpu");
  }
  if (chosen->fp8_target && !device.computes_fp8()) {
    throw UserError("--precision", std::format("{} has no FP8 tensor cores", device.description()),
                    "pass --precision bf16");
  }
  return *chosen;
}

void Precision::require_fp8_sides(std::initializer_list<int64_t> sides) const {
  for (const int64_t side : sides) {
    if (side % ops::kFp8Multiple == 0) continue;
    throw UserError("--precision",
                    std::format("{} needs sizes that are multiples of {}, and this model has one of {}", name,
                                ops::kFp8Multiple, side),
                    "pass --precision bf16");
  }
}

}  // namespace draftsmith
