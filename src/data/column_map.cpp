#include <algorithm>

#include "core/error.h"
#include "data/column_map.h"
#include "data/conversation.h"

namespace draftsmith {
namespace {

using jinja::Value;

// Each row lists the names that one meaning has. A mapped column takes the first.
const std::vector<std::vector<std::string>>& column_meanings() {
  static const std::vector<std::vector<std::string>> meanings{
      {"prompt", "question", "instruction", "problem", "query", "input"},
      {"response", "answer", "completion", "output", "chosen", "solution", "reply"},
      {"messages", "conversations", "conversation"},
      {"system", "system_prompt"},
      {"reasoning", "reasoning_content", "thinking"},
      {"tools", "functions"},
      {"history"},
      {"request"},
      {"model"},
      {"text"}};
  return meanings;
}

}  // namespace

Value column_at(const Value& object, const std::string& path) {
  const size_t dot = path.find('.');
  if (object[path].is_defined() || dot == std::string::npos) return object[path];
  return column_at(parsed_if_json(object[path.substr(0, dot)]), path.substr(dot + 1));
}

ColumnMap::ColumnMap(const std::vector<std::string>& entries) {
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    const auto has_field = [&](const std::vector<std::string>& names) {
      return std::ranges::count(names, entry.substr(0, equals)) > 0;
    };
    const auto meaning = std::ranges::find_if(column_meanings(), has_field);
    if (equals == std::string::npos || equals + 1 == entry.size() || meaning == column_meanings().end()) {
      throw UserError("--map-column " + entry,
                      meaning == column_meanings().end() ? "names no known field" : "is not FIELD=COLUMN",
                      "write FIELD=COLUMN, with your column last; FIELD is prompt, answer, messages, system, "
                      "reasoning, tools, history, request, model or text");
    }
    entries_.push_back({static_cast<size_t>(meaning - column_meanings().begin()), entry.substr(equals + 1)});
  }
}

Value ColumnMap::apply(const Value& row) const {
  jinja::Dict removed;
  jinja::Dict added;
  for (const auto& [meaning, column] : entries_) {
    const Value value = column_at(row, column);
    if (!value.is_defined()) continue;
    const std::vector<std::string>& names = column_meanings()[meaning];
    removed.emplace_back(column, Value());
    for (const std::string& name : names) removed.emplace_back(name, Value());
    added.emplace_back(names.front(), value);
  }
  return added.empty() ? row : with_fields(with_fields(row, removed), added);
}

}  // namespace draftsmith
