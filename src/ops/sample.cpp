#include "ops/sample.h"

#include <format>

namespace draftsmith::ops {

std::string Penalties::to_text() const {
  return std::format("repetition penalty {}, frequency penalty {}, presence penalty {}", repetition, frequency,
                     presence);
}

std::string Sampling::to_text() const {
  const std::string penalised = penalties.any() ? ", " + penalties.to_text() : "";
  if (temperature == 0) return "greedy" + penalised;
  return std::format("temperature {}{}{}{}", temperature, top_k > 0 ? std::format(", top-k {}", top_k) : "",
                     top_p < 1 ? std::format(", top-p {}", top_p) : "", penalised);
}

}  // namespace draftsmith::ops
