#pragma once

#include <span>
#include <string>

#include "report/metrics.h"

namespace draftsmith {

// Says in a sentence or two whether more training would pay, judging by the held-out acceptance length of a whole run.
std::string describe_outlook(std::span<const StepMetrics> history);

}  // namespace draftsmith
