#pragma once

#include <string>
#include <string_view>

#include "cli/parse.h"

namespace draftsmith::cli {

// These three return a command's help. The table's fields must still hold their defaults.
std::string short_help(const Usage& usage, const SettingTable& table);
std::string full_help(const Usage& usage, const SettingTable& table);
// The Python package's functions are generated from this.
Json help_json(const Usage& usage, const SettingTable& table);

// Returns the flag, without dashes, that the user most likely meant by `name`, or an empty string if none is near.
std::string nearest_flag(std::string name, const SettingTable& table);

}  // namespace draftsmith::cli
