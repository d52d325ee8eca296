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

RowContent read_observation(const Value& row, const RowContext& context) {
  if (!is_text_among(row["type"], {"GENERATION"}))
    throw SkipRow("unknown_form",
                  "it is a Langfuse " + row["type"].text() + ", and only a GENERATION is a model's answer");
  const Value input = parsed_if_json(row["input"]);
  const bool is_body = field(input, {"messages", "input"}).is_defined();
  const Value request = is_body ? input : with_fields({}, {{"input", row["input"]}});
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
