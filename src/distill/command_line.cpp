#include "distill/command_line.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "core/shell.h"

namespace draftsmith {
namespace {

std::vector<std::string> values_of(const Setting& setting) {
  const Json value = setting.value();
  if (value.is_boolean()) return {};
  if (setting.syntax == Setting::Syntax::kByteSize) return {std::format("{}", value.get<double>() / 1e9)};
  std::vector<std::string> values;
  for (const Json& item : value.is_array() ? value : Json::array({value})) values.push_back(setting_text(item));
  return values;
}

}  // namespace

CommandLine& CommandLine::set(const std::string& flag, std::vector<std::string> values) {
  const auto earlier = std::ranges::find(flags_, flag, &Flag::name);
  (earlier != flags_.end() ? *earlier : flags_.emplace_back()) = Flag{flag, std::move(values)};
  return *this;
}

CommandLine& CommandLine::remove(const std::vector<std::string>& flags) {
  std::erase_if(flags_, [&](const Flag& flag) { return std::ranges::count(flags, flag.name) > 0; });
  return *this;
}

CommandLine& CommandLine::take_from(const SettingTable& given, const SettingTable& accepted) {
  for (const Setting& setting : given.rows()) {
    // A config file can give a switch as false, or a list as empty.
    const bool has_value = !setting.value().is_null() && setting.value() != Json(false);
    if (setting.source != Setting::Source::kDefault && has_value &&
        std::ranges::count(accepted.rows(), setting.flag, &Setting::flag) > 0)
      set(setting.flag, values_of(setting));
  }
  return *this;
}

std::vector<std::string> CommandLine::words() const {
  std::vector<std::string> words;
  for (const auto& [name, values] : flags_) {
    if (values.empty()) words.push_back("--" + name);
    // Every list may repeat its flag, and some must.
    for (const std::string& value : values) {
      if (value.starts_with('-')) {
        words.push_back(std::format("--{}={}", name, value));
      } else {
        words.insert(words.end(), {"--" + name, value});
      }
    }
  }
  return words;
}

std::string CommandLine::text() const {
  std::string text = "draftsmith " + command_;
  for (const std::string& word : words()) text += ' ' + shell_quoted(word);
  return text;
}

}  // namespace draftsmith
