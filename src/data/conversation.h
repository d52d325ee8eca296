#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace draftsmith {

// SkipRow is thrown for a row that cannot be trained on. The caller skips the row and continues.
class SkipRow : public std::runtime_error {
 public:
  SkipRow(std::string why, const std::string& detail) : std::runtime_error(detail), cause(std::move(why)) {}

  std::string cause;
};

// Holds the notes for RowResult::remarks, possibly with duplicates.
using Remarks = std::vector<std::string>;

enum class Role : uint8_t { kSystem, kUser, kAssistant, kTool };

std::string_view name_of(Role role);

struct ToolCall {
  jinja::Value id;  // may be undefined
  std::string name;
  jinja::Value arguments;  // a dict
};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::string reasoning;
  // If the reasoning was inline, this holds the content as it was given, with the reasoning in it.
  std::string content_with_reasoning;
  std::vector<ToolCall> tool_calls;
  // These are the fields `name` and `tool_call_id`, which some templates print.
  jinja::Dict labels;
  bool train = true;
  // This is true if the answer was truncated at the token limit.
  bool cut = false;
};

// Every schema of chat rows is read into this form.
struct Conversation {
  std::vector<Message> messages;
  jinja::Value tools = jinja::Value::none();
  // These hold for this conversation alone, and override --template-arg.
  jinja::Dict template_variables;
  // This is set if the last answer was stored apart from the messages before it.
  bool has_reply_apart = false;
  // A log may name the model that answered, and then the name that was asked for.
  std::vector<std::string> logged_models;
  // If the row's answer is missing for a known reason, this says why.
  std::string why_no_answer;
};

// Maps the role names that data sets use to roles.
class RoleNames {
 public:
  // Each entry of `extra` has the form NAME=ROLE. Throws UserError for a malformed entry.
  explicit RoleNames(const std::vector<std::string>& extra);

  Role find(const std::string& name) const;

 private:
  std::map<std::string, Role> roles_;
};

// Lowers ASCII letters only.
std::string lower_case(std::string text);

inline bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Returns the field, parsed if it is stored as a string of JSON. Throws SkipRow with `cause` if the JSON is invalid.
jinja::Value unpack_json(const jinja::Value& field, std::string_view name, const std::string& cause);

// Returns a JSON object or list that is stored as a string, parsed. Any other value is returned as it is.
jinja::Value parsed_if_json(const jinja::Value& value);

// Returns a copy of an object, with these fields added or replaced. An undefined value removes its field.
jinja::Value with_fields(const jinja::Value& object, const jinja::Dict& fields);

// Returns a list's items, and none for any other value.
const jinja::List& items_of(const jinja::Value& value);

// Returns whether a value is a string, and one of these.
bool is_text_among(const jinja::Value& value, std::initializer_list<std::string_view> texts);

}  // namespace draftsmith
