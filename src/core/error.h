#pragma once

#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>

namespace draftsmith {

inline constexpr std::string_view kBeforeRemedy = "\n  remedy: ";

// The user's input or machine is at fault. The program prints it and exits with status 2.
class UserError : public std::runtime_error {
 public:
  // `where` is a file, flag or device; `problem` says what was found there and what was expected.
  UserError(std::string_view where, std::string_view problem, std::string_view remedy);

  // The message without its remedy.
  std::string_view fault() const { return {what(), fault_length_}; }
  std::string_view remedy() const;

 private:
  size_t fault_length_;
};

// What the program prints, and exits with, for the exception that is being handled.
struct Failure {
  int status = 0;
  std::string message;
};
Failure current_failure();

[[noreturn]] void fail_check(std::string_view condition, std::source_location place = std::source_location::current());

}  // namespace draftsmith

// DS_CHECK catches our own bugs and must never validate input. It is active in every build.
#define DS_CHECK(...) ((__VA_ARGS__) ? void() : ::draftsmith::fail_check(#__VA_ARGS__))
