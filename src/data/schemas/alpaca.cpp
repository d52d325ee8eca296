// Reads Alpaca's instruction, input and output. Dolly's names for them and LLaMA-Factory's history are also accepted.

#include "data/conversation_builder.h"
#include "data/schemas/schemas.h"

namespace draftsmith {
namespace {

RowContent read_alpaca_row(const jinja::Value& row, const RowContext& context) {
  ConversationBuilder builder(row, context.roles, context.remarks, context.rules_version);
  builder.add_history(row["history"]);
  std::string question = text_of(row["instruction"], "instruction");
  const std::string input = text_of(field(row, {"input", "context"}), "input");
  question += (question.empty() || input.empty() ? "" : "\n") + input;
  builder.add(Role::kUser, jinja::Value::string(std::move(question)));
  const jinja::Value answer = field(row, {"output", "response"});
  builder.add_answer_column(answer.is_missing() && builder.reads_logs() ? answer_column(row) : answer);
  return builder.finish();
}

}  // namespace

RowSchema alpaca_schema() {
  return {.markers = {"instruction"},
          .text_keys = {"output", "response", "history"},
          .ambiguous_keys = {"input", "context"},
          .read = read_alpaca_row};
}

}  // namespace draftsmith
