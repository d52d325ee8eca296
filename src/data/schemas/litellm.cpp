// Reads LiteLLM's standard logging payload, and the rows of its spend log.
#include "data/conversation_builder.h"
#include "data/schemas/logged_call.h"
#include "data/schemas/schemas.h"
#include "text/jinja/json.h"

namespace draftsmith {
namespace {

using jinja::Value;

bool is_litellm_record(const Value& row) {
  return row["proxy_server_request"].is_defined() || row["model_parameters"].is_defined() ||
         row["response"].is_defined();
}

RowContent read_litellm_record(const Value& row, const RowContext& context) {
  refuse_other_calls(row["call_type"]);
  Value request = parsed_if_json(row["proxy_server_request"]);
  if (request["body"].is_dict()) request = Value(request["body"]);
  if (!field(request, {"messages", "input"}).truthy()) {
    const Value messages = parsed_if_json(row["messages"]);
    request =
        with_fields(parsed_if_json(row["model_parameters"]), {{messages.is_string() ? "input" : "messages", messages}});
  }
  const std::string text = to_text(request["messages"]) + to_text(request["input"]) + to_text(row["response"]);
  if (holds(text, "redacted-by-litellm") || holds(text, "litellm_truncated"))
    throw SkipRow("context_not_logged", "LiteLLM redacted or truncated its text");
  if (row["model"].truthy()) request = with_fields(request, {{"model", row["model"]}});
  const bool has_failed = is_text_among(row["status"], {"failure"}) || row["error_str"].truthy();
  return read_logged_call(request,
                          has_failed                               ? failed_reply()
                          : is_text_among(row["response"], {"{}"}) ? Value()
                                                                   : row["response"],
                          context);
}

}  // namespace

RowSchema litellm_schema() {
  return {.markers = {"call_type", "proxy_server_request"},
          .accepts = is_litellm_record,
          .ambiguous_keys = {"proxy_server_request", "model_parameters"},
          .read = read_litellm_record,
          .since_rules = 3};
}

}  // namespace draftsmith
