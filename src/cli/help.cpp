#include "cli/help.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>
#include <utility>

#include "core/error.h"

namespace draftsmith::cli {
namespace {

constexpr size_t kHelpColumn = 32;
constexpr size_t kHelpWidth = 110;

template <typename T>
std::string placeholder_of(const Setting& setting) {
  if constexpr (std::is_same_v<T, bool>) {
    return "";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return std::is_integral_v<T> ? "N" : "NUMBER";
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    return "PATH";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "TEXT";
  } else if constexpr (requires(T optional) { optional.has_value(); }) {
    return setting.syntax == Setting::Syntax::kByteSize ? "GB" : placeholder_of<typename T::value_type>(setting);
  } else {
    std::string one = placeholder_of<typename T::value_type>(setting);
    if (setting.syntax == Setting::Syntax::kOnePerFlag) return one;
    return one + (setting.syntax == Setting::Syntax::kCommaList ? ",..." : "...");
  }
}

std::string flag_list(std::vector<std::string> flags) {
  for (std::string& flag : flags) flag.insert(0, "--");
  return join(flags, ", ");
}

std::string description_of(const Setting& setting) {
  std::string text = setting.help;
  std::string by_default;
  if (text.ends_with(']')) {
    by_default = text.substr(text.rfind(" ["));
    text.resize(text.size() - by_default.size());
  } else if (const Json value = setting.value(); !value.is_null() && !value.is_boolean()) {
    by_default = std::format(" [{}]", setting_text(value));
  }
  if (!setting.choices.empty()) text += ". Takes " + join(setting.choices, ", ");
  if (setting.syntax == Setting::Syntax::kOnePerFlag) text += ". May be repeated";
  if (!setting.needed_flags.empty()) text += ". Only with " + flag_list(setting.needed_flags);
  if (!setting.excluded_flags.empty()) text += ". Not with " + flag_list(setting.excluded_flags);
  return text + (setting.is_required ? " (required)" : by_default);
}

std::string help_lines(const std::string& heading, const std::string& description) {
  std::string text;
  std::string line = std::format("  {:<{}}", heading, kHelpColumn - 3);
  std::istringstream words(description);
  for (std::string word; words >> word; line += ' ' + word) {
    if (line.size() + word.size() >= kHelpWidth) text += std::exchange(line, std::string(kHelpColumn - 1, ' ')) + '\n';
  }
  return text + line + '\n';
}

// This is the Levenshtein distance.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i)
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

std::string help_lines(const Setting& setting) {
  const std::string value = std::visit([&]<typename T>(T*) { return placeholder_of<T>(setting); }, setting.field);
  const bool is_positional = setting.syntax == Setting::Syntax::kPositional;
  return help_lines(is_positional ? setting.flag : std::format("--{} {}", setting.flag, value),
                    description_of(setting));
}

std::string help_head(const Usage& usage, const SettingTable& table) {
  std::string positionals;
  for (const Setting& setting : table.rows()) {
    if (setting.syntax == Setting::Syntax::kPositional) positionals += ' ' + join(setting.choices, "|");
  }
  return std::format("{}\n\nUsage: draftsmith {}{} [FLAGS]\nDefaults stand in brackets.\n", usage.summary,
                     usage.command, positionals);
}

}  // namespace

std::string short_help(const Usage& usage, const SettingTable& table) {
  std::string lines;
  std::istringstream flags{std::string(usage.main_flags)};
  for (std::string flag; flags >> flag;) {
    const auto setting = std::ranges::find(table.rows(), flag, &Setting::flag);
    DS_CHECK(setting != table.rows().end());
    lines += help_lines(*setting);
  }
  return std::format("{}\nMain flags:\n{}\nExamples:\n{}\n`draftsmith {} --help-all` lists every flag.\n",
                     help_head(usage, table), lines, usage.examples, usage.command);
}

std::string full_help(const Usage& usage, const SettingTable& table) {
  std::string groups;
  std::string_view group;
  for (const Setting& setting : table.rows()) {
    if (std::exchange(group, setting.group) != setting.group) groups += std::format("\n{}:\n", group);
    groups += help_lines(setting);
  }
  return std::format("{}{}\nExamples:\n{}", help_head(usage, table), groups, usage.examples);
}

Json help_json(const Usage& usage, const SettingTable& table) {
  Json flags = Json::array();
  for (const Setting& setting : table.rows()) {
    flags.push_back({{"flag", setting.flag},
                     {"value", std::visit([&]<typename T>(T*) { return placeholder_of<T>(setting); }, setting.field)},
                     {"repeats", setting.syntax == Setting::Syntax::kOnePerFlag},
                     {"positional", setting.syntax == Setting::Syntax::kPositional},
                     {"choices", setting.choices},
                     {"takes_auto", setting.takes_auto},
                     {"help", description_of(setting)}});
  }
  return {{"command", usage.command}, {"summary", usage.summary}, {"flags", flags}};
}

std::string nearest_flag(std::string name, const SettingTable& table) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return c == '_' ? '-' : std::tolower(c); });
  const std::deque<Setting>& rows = table.rows();
  const auto distance = [&](const Setting& setting) { return edit_distance(name, setting.flag); };
  auto found = std::ranges::min_element(rows, {}, distance);
  if (distance(*found) <= name.size() / 3) return found->flag;
  if (name.size() < 3) return "";

  // Other trainers use longer names, which often hold our flag or stand in its help.
  std::string phrase = name;
  std::ranges::replace(phrase, '-', ' ');
  found = std::ranges::find_if(rows, [&](const Setting& setting) {
    return setting.flag.starts_with(name) || name.ends_with('-' + setting.flag) || name.starts_with(setting.flag);
  });
  if (found == rows.end())
    found = std::ranges::find_if(
        rows, [&](const Setting& setting) { return setting.help.find(phrase) != std::string::npos; });
  return found != rows.end() ? found->flag : "";
}

}  // namespace draftsmith::cli
