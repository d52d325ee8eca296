#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/convert.h"
#include "core/error.h"
#include "io/files.h"
#include "settings/table.h"

namespace draftsmith {
namespace {

template <typename T>
Json field_json(const T& value) {
  if constexpr (std::is_same_v<T, float>) {
    return shortest(value);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? field_json(*value) : Json();
  } else {
    return value.empty() ? Json() : Json(value);
  }
}

template <typename T>
void assign_field(T& field, const Setting::Value& value) {
  if constexpr (requires { field.has_value(); }) {
    assign_field(field.emplace(), value);
  } else if constexpr (std::is_arithmetic_v<T>) {
    // An identity holds its numbers as text.
    const auto* text = std::get_if<std::string>(&value);
    field = static_cast<T>(text != nullptr ? std::stod(*text) : std::get<double>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    field = std::get<std::string>(value);
  } else {
    fail_check("only a number or a word is assigned to a setting");
  }
}

void assign_setting(const Setting& setting, const Setting::Value& value) {
  std::visit([&](auto* field) { assign_field(*field, value); }, setting.field);
}

}  // namespace

Setting& Setting::spelled(Syntax how) {
  syntax = how;
  return *this;
}

Setting& Setting::required() {
  is_required = true;
  return *this;
}

Setting& Setting::between(double min_value, double max_value) {
  ranges.emplace_back(min_value, max_value);
  return *this;
}

Setting& Setting::one_of(std::vector<std::string> words) {
  choices = std::move(words);
  return *this;
}

Setting& Setting::or_auto() {
  takes_auto = true;
  return *this;
}

Setting& Setting::excludes(std::vector<std::string> flags) {
  excluded_flags = std::move(flags);
  return *this;
}

Setting& Setting::needs(std::string other_flag) {
  needed_flags.push_back(std::move(other_flag));
  return *this;
}

Setting& Setting::in_recipe(const std::string& recipe, Value its_value) {
  by_recipe[recipe] = std::move(its_value);
  return *this;
}

Setting& Setting::resume(OnResume rule) {
  on_resume = rule;
  return *this;
}

Setting& Setting::by_content() {
  is_compared_by_content = true;
  return *this;
}

Setting& Setting::implied(std::string text) {
  implied_value = std::move(text);
  return *this;
}

Setting& Setting::inherited() {
  is_inherited = true;
  return *this;
}

Setting& Setting::stored_if(bool applies) {
  is_overridden = !applies;
  return *this;
}

Json Setting::value() const {
  if (is_negated()) return !*std::get<bool*>(field);
  if (takes_auto && *std::get<int64_t*>(field) == kAuto) return "auto";
  return std::visit([](const auto* pointer) { return field_json(*pointer); }, field);
}

Setting& SettingTable::add(std::string flag, Setting::Field field, std::string help) {
  return rows_.emplace_back(Setting{std::move(flag), field, std::move(help), group_});
}

Setting& SettingTable::add(Setting row) {
  row.group = group_;
  return rows_.emplace_back(std::move(row));
}

Setting& SettingTable::at(std::string_view flag) {
  const auto found = std::ranges::find(rows_, flag, &Setting::flag);
  DS_CHECK(found != rows_.end());
  return *found;
}

void SettingTable::apply_recipe(const std::string& recipe) {
  for (const Setting& setting : rows_) {
    if (setting.source == Setting::Source::kDefault && setting.by_recipe.contains(recipe))
      assign_setting(setting, setting.by_recipe.at(recipe));
  }
}

void SettingTable::inherit_from(const Identity& earlier) {
  const Identity whole = with_implied_values(earlier);
  for (const Setting& setting : rows_) {
    if (setting.is_inherited && setting.value().is_null() && whole.contains(setting.flag))
      assign_setting(setting, whole.at(setting.flag));
  }
}

Json SettingTable::stored_values() const {
  Json values = Json::object();
  for (const Setting& setting : rows_) {
    if (setting.on_resume == Setting::OnResume::kNotStored || setting.is_overridden) continue;
    if (Json value = setting.value(); !value.is_null()) values[setting.flag] = std::move(value);
  }
  return values;
}

Json SettingTable::identity_values(const Json& stand_ins) const {
  Json values = Json::object();
  for (const Setting& setting : rows_) {
    if (setting.on_resume < Setting::OnResume::kChangeable || setting.is_overridden) continue;
    Json value = stand_ins.value(setting.flag, setting.is_compared_by_content ? Json() : setting.value());
    if (!value.is_null() && setting_text(value) != setting.implied_value) values[setting.flag] = std::move(value);
  }
  return values;
}

Identity SettingTable::with_implied_values(Identity identity) const {
  for (const Setting& setting : rows_) {
    if (setting.implied_value) identity.emplace(setting.flag, *setting.implied_value);
  }
  return identity;
}

std::vector<std::string> SettingTable::changeable_flags() const {
  std::vector<std::string> flags;
  for (const Setting& setting : rows_) {
    if (setting.on_resume == Setting::OnResume::kChangeable) flags.push_back(setting.flag);
  }
  return flags;
}

std::string setting_text(const Json& value) { return value.is_string() ? value.get<std::string>() : json_text(value); }

}  // namespace draftsmith
