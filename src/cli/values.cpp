#include "cli/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <format>

#include "core/error.h"
#include "core/log.h"
#include "text/unicode.h"

namespace draftsmith::cli {
namespace {

// This is the type of a field's single values, without any optional or list around them.
template <typename T>
struct Element {
  using Type = T;
};
template <typename T>
struct Element<std::optional<T>> : Element<T> {};
template <typename T>
struct Element<std::vector<T>> : Element<T> {};

// Unlike strtol and CLI11, from_chars knows no octal, hexadecimal or thousands separator. TOML's 1_000 is allowed.
template <typename Number>
std::optional<Number> plain_decimal(std::string_view given) {
  std::string text(trim(given));
  if (text.starts_with('+')) text.erase(0, 1);
  const auto is_digit = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] == '_' && is_digit(at - 1) && is_digit(at + 1)) text.erase(at, 1);
  }
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(static_cast<double>(number)))
    return std::nullopt;
  return number;
}

std::optional<int64_t> byte_size(std::string_view text) {
  static const std::map<std::string, double> units{{"", 1e9},       {"gb", 1e9}, {"g", 1e9},
                                                   {"gib", 0x1p30}, {"mb", 1e6}, {"mib", 0x1p20}};
  const size_t digits = text.find_last_of("0123456789.") + 1;
  std::string name(trim(text.substr(digits)));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto unit = units.find(name);
  const std::optional<double> count = plain_decimal<double>(text.substr(0, digits));
  if (!count || unit == units.end()) return std::nullopt;
  return std::llround(std::clamp(*count * unit->second, -1e18, 1e18));
}

void check_range(const Setting& setting, double value, const std::string& text, const std::string& place) {
  std::vector<std::string> allowed;
  const auto shown = [&](double end) {
    if (setting.syntax == Setting::Syntax::kByteSize) return format_bytes(end);
    return end == std::floor(end) ? std::format("{:.0f}", end) : std::format("{}", end);
  };
  for (const auto& [low, high] : setting.ranges) {
    if (value >= low && value <= high) return;
    allowed.push_back(low == high ? shown(low) : std::format("a number from {} to {}", shown(low), shown(high)));
  }
  if (!allowed.empty())
    throw UserError(place, std::format("'{}' is out of range", text), "give " + join(allowed, " or "));
}

template <typename Number>
std::string checked_number(const Setting& setting, const std::optional<Number>& number, const std::string& text,
                           const std::string& place) {
  if (!number) {
    const std::string_view example = setting.syntax == Setting::Syntax::kByteSize
                                         ? "80, 80GiB or 81559MiB"
                                         : (std::is_integral_v<Number> ? "4096, with digits only" : "0.7 or 1e-3");
    throw UserError(
        place,
        std::format("'{}' is not a plain decimal {}", text,
                    std::is_integral_v<Number> && setting.syntax != Setting::Syntax::kByteSize ? "integer that fits"
                                                                                               : "number"),
        std::format("write it in the form of {}{}", example, setting.takes_auto ? ", or auto" : ""));
  }
  check_range(setting, static_cast<double>(*number), text, place);
  return std::format("{}", *number);
}

}  // namespace

std::string checked_value(const Setting& setting, const std::string& text, const std::string& place) {
  if (!setting.choices.empty() && std::ranges::count(setting.choices, text) == 0)
    throw UserError(place, std::format("'{}' is not one of its choices", text),
                    "give one of " + join(setting.choices, ", "));
  if (setting.takes_auto && text == "auto") return std::to_string(Setting::kAuto);
  if (setting.syntax == Setting::Syntax::kByteSize) return checked_number(setting, byte_size(text), text, place);
  const auto check = [&]<typename Field>(Field*) {
    using Value = typename Element<Field>::Type;
    if constexpr (std::is_floating_point_v<Value>) {
      return checked_number(setting, plain_decimal<double>(text), text, place);
    } else if constexpr (std::is_integral_v<Value> && !std::is_same_v<Value, bool>) {
      return checked_number(setting, plain_decimal<Value>(text), text, place);
    } else {
      return text;
    }
  };
  return std::visit(check, setting.field);
}

}  // namespace draftsmith::cli
