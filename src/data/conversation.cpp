#include "data/conversation.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

constexpr std::array<std::string_view, 4> kRoleNames = {"system", "user", "assistant", "tool"};

}  // namespace

std::string lower_case(std::string text) {
  for (char& byte : text) byte = byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
  return text;
}

std::string_view name_of(Role role) { return kRoleNames.at(static_cast<size_t>(role)); }

RoleNames::RoleNames(const std::vector<std::string>& extra)
    : roles_({{"system", Role::kSystem},
              {"developer", Role::kSystem},
              {"user", Role::kUser},
              {"human", Role::kUser},
              {"assistant", Role::kAssistant},
              {"gpt", Role::kAssistant},
              {"chatgpt", Role::kAssistant},
              {"model", Role::kAssistant},
              {"function_call", Role::kAssistant},
              {"tool", Role::kTool},
              {"observation", Role::kTool},
              {"function", Role::kTool},
              {"ipython", Role::kTool}}) {
  for (const std::string& mapping : extra) {
    const size_t equals = mapping.rfind('=');
    const size_t role = std::ranges::find(kRoleNames, mapping.substr(equals + 1)) - kRoleNames.begin();
    if (equals == std::string::npos || role == kRoleNames.size()) {
      throw UserError("--map-role " + mapping, equals == std::string::npos ? "is not NAME=ROLE" : "names no known role",
                      "write NAME=ROLE, where ROLE is system, user, assistant or tool");
    }
    roles_[lower_case(mapping.substr(0, equals))] = static_cast<Role>(role);
  }
}

Role RoleNames::find(const std::string& name) const {
  const auto found = roles_.find(lower_case(std::string(trim(name))));
  if (found != roles_.end()) return found->second;
  throw SkipRow("unknown_role",
                "the role " + excerpt(name) + " is not known; say what it is with --map-role NAME=ROLE");
}

Value unpack_json(const Value& field, std::string_view name, const std::string& cause) {
  if (!field.is_string()) return field;
  if (trim(field.text()).empty()) return Value::none();
  try {
    return jinja::parse_json(field.text());
  } catch (const jinja::JsonError& error) {
    throw SkipRow(cause, excerpt(name) + " is a string but not JSON (" + error.what() + "): " + excerpt(field.text()));
  }
}

Value parsed_if_json(const Value& value) try {
  const std::string_view text = value.is_string() ? trim(value.text()) : "";
  return text.starts_with('{') || text.starts_with('[') ? jinja::parse_json(text) : value;
} catch (const jinja::JsonError&) {
  return value;
}

Value with_fields(const Value& object, const jinja::Dict& fields) {
  jinja::Dict entries = object.is_dict() ? object.entries() : jinja::Dict();
  for (const auto& field : fields) {
    if (field.second.is_defined()) {
      entries.push_back(field);
    } else {
      std::erase_if(entries, [&](const auto& entry) { return entry.first == field.first; });
    }
  }
  return Value::dict(std::move(entries));
}

const jinja::List& items_of(const Value& value) {
  static const jinja::List none;
  return value.is_list() ? value.items() : none;
}

bool is_text_among(const Value& value, std::initializer_list<std::string_view> texts) {
  return value.is_string() && std::ranges::count(texts, value.text()) > 0;
}

}  // namespace draftsmith
