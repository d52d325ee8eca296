// Reads OpenTelemetry spans and events with the `gen_ai.*` attributes of its GenAI conventions.
#include <algorithm>

#include "data/conversation_builder.h"
#include "data/schemas/logged_call.h"
#include "data/schemas/schemas.h"

namespace draftsmith {
namespace {

using jinja::Value;

// OTLP's JSON writes the attributes as a list of keys with typed values.
Value attributes_of(const Value& row) {
  const Value attributes = parsed_if_json(row["attributes"]);
  if (!attributes.is_list()) return attributes.is_dict() ? attributes : row;
  jinja::Dict entries;
  for (const Value& attribute : attributes.items()) {
    jinja::List texts;
    for (const Value& item : items_of(attribute["value"]["arrayValue"]["values"])) texts.push_back(item["stringValue"]);
    if (attribute["key"].is_string())
      entries.emplace_back(attribute["key"].text(),
                           texts.empty() ? attribute["value"]["stringValue"] : Value::list(std::move(texts)));
  }
  return with_fields({}, entries);
}

bool is_gen_ai_span(const Value& row) {
  const Value attributes = attributes_of(row);
  return std::ranges::any_of(attributes.entries(),
                             [](const auto& entry) { return entry.first.starts_with("gen_ai."); });
}

RowContent read_span(const Value& row, const RowContext& context) {
  const Value attributes = attributes_of(row);
  const auto attribute = [&](const std::string& name) { return parsed_if_json(attributes["gen_ai." + name]); };
  // An agent's span repeats the messages of the model calls within it.
  const Value operation = attribute("operation.name");
  if (attribute("input.messages").is_missing() ||
      !(operation.is_missing() || is_text_among(operation, {"chat", "generate_content"})))
    throw SkipRow("unknown_form", "the span is no chat call, or has no `gen_ai.input.messages`");
  const Value request = with_fields({}, {{"model", attribute("request.model")},
                                         {"system", attribute("system_instructions")},
                                         {"tools", attribute("tool.definitions")},
                                         {"messages", attribute("input.messages")}});
  const Value reasons = attribute("response.finish_reasons");
  const Value reply =
      with_fields({}, {{"model", attribute("response.model")},
                       {"finish_reason", reasons.is_list() && reasons.truthy() ? reasons.items().front() : reasons},
                       {"choices", attribute("output.messages")}});
  const bool has_failed = attributes["error.type"].truthy();
  return read_logged_call(request, has_failed ? failed_reply() : reply["choices"].is_list() ? reply : Value(), context);
}

}  // namespace

RowSchema otel_schema() {
  return {.markers = {"attributes", "gen_ai.input.messages", "gen_ai.operation.name"},
          .accepts = is_gen_ai_span,
          .ambiguous_keys = {"attributes", "gen_ai.input.messages", "gen_ai.output.messages",
                             "gen_ai.system_instructions", "gen_ai.tool.definitions"},
          .read = read_span,
          .since_rules = 3};
}

}  // namespace draftsmith
