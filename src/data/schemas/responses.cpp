// Reads a row that has the `input` and `output` of OpenAI's Responses API side by side, or other turns under those
// names.
#include "data/conversation_builder.h"
#include "data/schemas/logged_call.h"
#include "data/schemas/schemas.h"

namespace draftsmith {
namespace {

bool is_responses_row(const jinja::Value& row) {
  const jinja::Value input = parsed_if_json(row["input"]);
  return is_turn_list(input) || input["messages"].is_list() || is_turn_list(row["output"]) ||
         row["instructions"].is_string();
}

RowContent read_responses_row(const jinja::Value& row, const RowContext& context) {
  const jinja::Value input = parsed_if_json(row["input"]);
  return read_logged_call(input["messages"].is_list() ? input : row,
                          row["error"].truthy() ? failed_reply() : reply_column(row), context);
}

}  // namespace

RowSchema responses_schema() {
  return {.markers = {"input"},
          .accepts = is_responses_row,
          .ambiguous_keys = {"input", "instructions", "status", "incomplete_details"},
          .read = read_responses_row,
          .since_rules = 3};
}

}  // namespace draftsmith
