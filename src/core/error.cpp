#include "core/error.h"

#include <format>

namespace draftsmith {

UserError::UserError(std::string_view where, std::string_view problem, std::string_view remedy)
    : std::runtime_error(std::format("{}: {}\n  remedy: {}", where, problem, remedy)),
      fault_length_(where.size() + 2 + problem.size()) {}

void fail_check(std::string_view condition, std::source_location place) {
  throw std::logic_error(std::format("{}:{}: check failed: {}", place.file_name(), place.line(), condition));
}

}  // namespace draftsmith
