#pragma once

#include <cstddef>
#include <ctime>
#include <string>

#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace draftsmith::jinja {

struct RenderOptions {
  // In bytes read or made, with 32 for a step: about 16 million steps.
  size_t budget = size_t{512} << 20U;
  // What strftime_now formats.
  std::time_t now = 0;
};

// Of variables with one name, the last counts. Throws a TemplateError with its line.
std::string render(const Program& program, const Dict& variables, const RenderOptions& options = {});

}  // namespace draftsmith::jinja
