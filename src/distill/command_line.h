#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "settings/table.h"

namespace draftsmith {

// Fills a command's table from its arguments, as the program does.
using ParseFlags =
    std::function<void(const std::string& command, SettingTable& table, std::span<const std::string> words)>;

// Holds the flags of one of the single commands. `distill` prints this and parses it, so what it prints is what it
// runs.
class CommandLine {
 public:
  explicit CommandLine(std::string command) : command_(std::move(command)) {}

  // Replaces any earlier values of the flag. A switch has none.
  CommandLine& set(const std::string& flag, std::vector<std::string> values);
  CommandLine& set_number(const std::string& flag, int64_t value) {
    return set(flag, std::vector{std::to_string(value)});
  }
  CommandLine& remove(const std::vector<std::string>& flags);
  // Sets each flag that the user gave in `given`, and that the command has too.
  template <typename Settings>
  CommandLine& take_from(const SettingTable& given) {
    Settings unused;
    return take_from(given, table_of(unused));
  }

  bool has(const std::string& flag) const { return std::ranges::count(flags_, flag, &Flag::name) > 0; }
  const std::string& command() const { return command_; }
  std::vector<std::string> words() const;
  // Returns the whole command, quoted for a shell.
  std::string text() const;

 private:
  struct Flag {
    std::string name;
    std::vector<std::string> values;
  };

  CommandLine& take_from(const SettingTable& given, const SettingTable& accepted);

  std::string command_;
  std::vector<Flag> flags_;
};

}  // namespace draftsmith
