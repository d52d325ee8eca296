#include "data/tool_calls.h"

#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

// Returns the objects in a field. The field, or any item in it, may be a string of JSON.
jinja::List objects_in(const Value& field, std::string_view name, const std::string& cause) {
  const Value all = unpack_json(field, name, cause);
  if (all.is_missing()) return {};
  jinja::List objects = all.is_list() ? all.items() : jinja::List{all};
  for (Value& object : objects) {
    object = unpack_json(object, name, cause);
    if (!object.is_dict()) throw SkipRow(cause, excerpt(name) + " holds " + object.type_name() + ", not an object");
  }
  return objects;
}

// Arrow gives every object of a column the keys of all the others, with null values. This removes those keys.
Value without_padding(const Value& schema) {
  if (schema.is_list()) {
    jinja::List items = schema.items();
    for (Value& item : items) item = without_padding(item);
    return Value::list(std::move(items));
  }
  if (!schema.is_dict()) return schema;
  jinja::Dict entries;
  for (const auto& [key, value] : schema.entries()) {
    if (key == "default" || key == "const") {
      entries.emplace_back(key, value);  // these hold data, in which null has a meaning
    } else if (!value.is_missing()) {
      entries.emplace_back(key, without_padding(value));
    }
  }
  return Value::dict(std::move(entries));
}

// A null argument is padding if its tool has no such parameter.
Value without_foreign_nulls(const Value& arguments, const std::string& name, const Value& tools) {
  if (tools.is_missing()) return arguments;
  for (const Value& tool : tools.items()) {
    const Value& function = tool["function"];
    if (!function["name"].is_string() || function["name"].text() != name) continue;
    jinja::Dict entries = arguments.entries();
    std::erase_if(entries, [&](const auto& entry) {
      return entry.second.is_missing() && !function["parameters"]["properties"][entry.first].is_defined();
    });
    return Value::dict(std::move(entries));
  }
  return arguments;
}

Value with_unpacked(const Value& object, const std::string& key) {
  if (!object[key].is_string()) return object;
  jinja::Dict entries = object.entries();
  entries.emplace_back(key, unpack_json(object[key], key, "bad_tools_json"));
  return Value::dict(std::move(entries));
}

}  // namespace

Value read_tools(const Value& field) {
  jinja::List tools = objects_in(field, "tools", "bad_tools_json");
  for (Value& tool : tools) {
    if (tool["function"].is_missing() && tool["type"].is_missing()) {
      tool = Value::dict({{"type", Value::string("function")}, {"function", tool}});
    }
    jinja::Dict entries = with_unpacked(tool, "function").entries();
    for (auto& [key, value] : entries) value = with_unpacked(value, "parameters");
    tool = without_padding(Value::dict(std::move(entries)));
  }
  return tools.empty() ? Value::none() : Value::list(std::move(tools));
}

Value nest_flat_tools(const Value& field) {
  jinja::List tools = objects_in(field, "tools", "bad_tools_json");
  for (Value& tool : tools) {
    const bool has_schema = !tool["input_schema"].is_missing();
    if (!tool["function"].is_missing() || !(has_schema || is_text_among(tool["type"], {"function"}))) continue;
    tool = with_fields({}, {{"name", tool["name"]},
                            {"description", tool["description"]},
                            {"parameters", tool[has_schema ? "input_schema" : "parameters"]}});
  }
  return read_tools(Value::list(std::move(tools)));
}

std::vector<ToolCall> read_tool_calls(const Value& field, const Value& tools) {
  std::vector<ToolCall> calls;
  for (const Value& call : objects_in(field, "tool_calls", "bad_tool_call")) {
    const Value function =
        call["function"].is_missing() ? call : unpack_json(call["function"], "function", "bad_tool_call");
    if (!function["name"].is_string()) throw SkipRow("bad_tool_call", "no `name` in " + excerpt(to_json(call)));
    const std::string& name = function["name"].text();
    const Value& given = function[function["arguments"].is_missing() ? "parameters" : "arguments"];
    Value arguments = unpack_json(given, "arguments", "bad_tool_arguments");
    if (arguments.is_missing()) arguments = Value::dict({});
    if (!arguments.is_dict()) {
      throw SkipRow("bad_tool_arguments",
                    "the arguments of " + excerpt(name) + " are " + arguments.type_name() + ", not an object");
    }
    calls.push_back({call["id"], name, without_foreign_nulls(arguments, name, tools)});
  }
  return calls;
}

}  // namespace draftsmith
