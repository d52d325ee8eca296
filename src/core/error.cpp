#include "core/error.h"

#include <filesystem>
#include <format>

namespace draftsmith {

UserError::UserError(std::string_view where, std::string_view problem, std::string_view remedy)
    : std::runtime_error(std::format("{}: {}{}{}", where, problem, kBeforeRemedy, remedy)),
      fault_length_(where.size() + 2 + problem.size()) {}

std::string_view UserError::remedy() const { return what() + fault_length_ + kBeforeRemedy.size(); }

Failure current_failure() {
  try {
    throw;
  } catch (const UserError& error) {
    return {2, std::format("error: {}", error.what())};
  } catch (const std::filesystem::filesystem_error& error) {
    return {2, std::format("error: {}: {}\n  remedy: check the path, its permissions and the disk's free space",
                           error.path1().string(), error.code().message())};
  } catch (const std::bad_alloc&) {
    return {2, "error: the host's memory ran out\n  remedy: free some, raise `ulimit -v`, or use less data"};
  } catch (const std::exception& error) {
    return {1, std::format("internal error: {}", error.what())};
  }
}

void fail_check(std::string_view condition, std::source_location place) {
  throw std::logic_error(std::format("{}:{}: check failed: {}", place.file_name(), place.line(), condition));
}

}  // namespace draftsmith
