// Reads a question and its answer from two columns, under the names that data sets commonly give them.
#include "data/conversation_builder.h"
#include "data/schemas/schemas.h"

namespace draftsmith {
namespace {

bool is_column_pair(const jinja::Value& row) {
  return field(row, {"question", "problem", "query"}).is_string() || !answer_column(row).is_missing();
}

RowContent read_column_pair(const jinja::Value& row, const RowContext& context) {
  ConversationBuilder builder(row, context.roles, context.remarks, context.rules_version);
  builder.add_history(row["history"]);
  if (const jinja::Value question = field(row, {"question", "problem", "query", "input", "request"});
      !question.is_missing())
    builder.add(Role::kUser, question);
  builder.add_answer_column(answer_column(row));
  return builder.finish();
}

}  // namespace

RowSchema column_pair_schema() {
  return {.markers = {"question", "problem", "query", "input", "request", "chosen"},
          .accepts = is_column_pair,
          .ambiguous_keys = {"question", "problem", "query", "input", "request", "history", "solution"},
          .read = read_column_pair,
          .since_rules = 3};
}

}  // namespace draftsmith
