// Reads the observations that Langfuse exports.
#include "data/conversation_builder.h"
#include "data/schemas/logged_call.h"
#include "data/schemas/schemas.h"

namespace draftsmith {
namespace {

using jinja::Value;

bool is_observation(const Value& row) {
  return is_text_among(row["type"], {"GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR",
                                     "EMBEDDING", "GUARDRAIL"});
}

// Langfuse's LangChain integration appends each tool's definition to the messages, as a turn with the role `tool`.
Value request_of_turns(const Value& stored) {
  const Value input = parsed_if_json(stored);
  jinja::List turns;
  jinja::List tools;
  for (const Value& turn : items_of(input)) {
    const Value& content = turn["content"];
    const bool defines_tool = is_text_among(turn["role"], {"tool"}) &&
                              (content["function"]["parameters"].is_dict() || content["input_schema"].is_dict());
    (defines_tool ? tools : turns).push_back(defines_tool ? content : turn);
  }
  if (tools.empty()) return with_fields({}, {{"input", stored}});
  return with_fields({}, {{"input", Value::list(std::move(turns))}, {"tools", Value::list(std::move(tools))}});
}

RowContent read_observation(const Value& row, const RowContext& context) {
  if (!is_text_among(row["type"], {"GENERATION"}))
    throw SkipRow("unknown_form",
                  "it is a Langfuse " + row["type"].text() + ", and only a GENERATION is a model's answer");
  const Value input = parsed_if_json(row["input"]);
  const bool is_body = field(input, {"messages", "input"}).is_defined();
  const Value request = is_body ? input : request_of_turns(row["input"]);
  const Value model = field(row, {"model", "provided_model_name", "providedModelName"});
  return read_logged_call(model.truthy() ? with_fields(request, {{"model", model}}) : request,
                          is_text_among(row["level"], {"ERROR"}) ? failed_reply() : row["output"], context);
}

}  // namespace

RowSchema langfuse_schema() {
  return {.markers = {"type"},
          .accepts = is_observation,
          .ambiguous_keys = {"input"},
          .read = read_observation,
          .since_rules = 3};
}

}  // namespace draftsmith
