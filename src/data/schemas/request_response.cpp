// Reads a request beside its response, as proxies log them and as the lines of a batch's input and output hold them.
#include "data/conversation_builder.h"
#include "data/replies/reply.h"
#include "data/schemas/logged_call.h"
#include "data/schemas/schemas.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

Value request_of(const Value& row) {
  return parsed_if_json(field(row, {"request", "request_body", "body", "params", "modelInput"}));
}

// An HTTP request holds its body beside its method and URL.
Value body_of(const Value& request) { return request["body"].is_missing() ? request : parsed_if_json(request["body"]); }

bool is_request_and_response(const Value& row) {
  if (field(row, {"messages", "conversations", "conversation", "instruction", "prompt"}).truthy()) return false;
  const Value request = request_of(row);
  if (request.is_missing())
    return row["custom_id"].is_string() && field(row, {"response", "result", "error"}).is_defined();
  return is_turn_list(request) || request["url"].is_string() ||
         field(body_of(request), {"messages", "input", "prompt"}).is_defined();
}

RowContent read_request_and_response(const Value& row, const RowContext& context) {
  const Value request = request_of(row);
  if (request.is_missing()) {
    throw SkipRow("no_user_turn", "it is a line of a batch's output, and the prompt of " +
                                      excerpt(row["custom_id"].text()) +
                                      " is in the batch's input file; give both to --data, as files");
  }
  refuse_other_calls(field(request["url"].is_string() ? request : row, {"url", "path", "endpoint"}));
  const Value outcome =
      with_fields({}, {{"error", row["error"]}, {"status_code", field(row, {"status_code", "statusCode", "status"})}});
  const bool has_failed =
      outcome["error"].truthy() || (outcome["status_code"].truthy() && read_reply(outcome).has_failed);
  const Value body = body_of(request);
  return read_logged_call(
      body.is_dict() && row["model"].truthy() ? with_fields(body, {{"model", row["model"]}}) : body,
      has_failed ? failed_reply() : field(row, {"response", "response_body", "result", "modelOutput"}), context);
}

}  // namespace

RowSchema request_response_schema() {
  return {.markers = {"request", "request_body", "body", "params", "modelInput", "custom_id"},
          .accepts = is_request_and_response,
          .ambiguous_keys = {"request", "request_body", "body", "params", "modelInput", "response_body", "result",
                             "modelOutput", "error"},
          .read = read_request_and_response,
          .since_rules = 3};
}

}  // namespace draftsmith
