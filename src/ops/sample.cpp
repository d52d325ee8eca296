#include "ops/sample.h"

#include <format>

namespace draftsmith::ops {

std::string Sampling::to_text() const {
  if (temperature == 0) return "greedy";
  return std::format("temperature {}{}{}", temperature, top_k > 0 ? std::format(", top-k {}", top_k) : "",
                     top_p < 1 ? std::format(", top-p {}", top_p) : "");
}

}  // namespace draftsmith::ops
