// Reads the Hermes format, which writes tool calls and their results between tags in a turn's text.
#include <format>

#include "data/conversation_builder.h"
#include "data/turns/turns.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

// Returns what stands inside each tag, if `text` is nothing but such tags.
std::optional<jinja::List> inside_tags(std::string_view text, std::string_view tag) {
  const std::string open = std::format("<{}>", tag);
  const std::string close = std::format("</{}>", tag);
  jinja::List inner;
  for (text = trim(text); !text.empty(); text = trim(text)) {
    const size_t end = text.find(close);
    if (!text.starts_with(open) || end == std::string_view::npos) return {};
    inner.push_back(Value::string(std::string(trim(text.substr(open.size(), end - open.size())))));
    text.remove_prefix(end + close.size());
  }
  return inner;
}

// A tag in the reasoning, or one that text follows, is only being quoted. Calls that are not JSON objects may be in the
// target's own form, and stay as they are written.
Turns read_tagged_calls(const Value& turn, std::string_view text) {
  const size_t after_reasoning = text.rfind("</think>");
  const size_t start = text.find("<tool_call>", after_reasoning == std::string_view::npos ? 0 : after_reasoning);
  if (start == std::string_view::npos || turn["tool_calls"].truthy()) return {};
  std::optional<jinja::List> calls = inside_tags(text.substr(start), "tool_call");
  if (!calls || !calls->front().text().starts_with('{')) return {};
  const Value content = Value::string(std::string(strip_end(text.substr(0, start), is_python_space)));
  return {{with_fields(
      turn, {{"content", content}, {"value", {}}, {"text", {}}, {"tool_calls", Value::list(std::move(*calls))}})}};
}

}  // namespace

Turns read_hermes_tags(const Value& turn, const TurnContext& context) {
  const Value content = field(turn, {"content", "value", "text"});
  const Value speaker = field(turn, {"role", "from"});
  if (!context.has_tools || !content.is_string() || !speaker.is_string() || !holds(content.text(), "<tool_")) return {};
  const Role role = context.roles.find(speaker.text());
  if (role == Role::kAssistant) return read_tagged_calls(turn, content.text());
  Turns results = role == Role::kTool ? inside_tags(content.text(), "tool_response") : std::nullopt;
  if (!results) return {};
  for (Value& result : *results) result = with_fields(turn, {{"content", result}});
  return results;
}

}  // namespace draftsmith
