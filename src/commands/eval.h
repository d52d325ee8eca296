#pragma once

#include "commands/context.h"
#include "eval/settings.h"

namespace draftsmith {

struct EvalOutput {
  std::string text;
  std::string json;
};

// Measures the drafters in real speculative decoding, here or in a running server, and writes any --report.
EvalOutput evaluate(EvalSettings settings, const CommandContext& context);

}  // namespace draftsmith
