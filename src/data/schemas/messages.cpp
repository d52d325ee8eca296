// Reads the messages of OpenAI's and Anthropic's APIs and ShareGPT's conversations, with any reply beside them.
#include "data/conversation_builder.h"
#include "data/schemas/schemas.h"

namespace draftsmith {
namespace {

RowContent read_messages_row(const jinja::Value& row, const RowContext& context) {
  ConversationBuilder builder(row, context.roles, context.remarks, context.rules_version);
  const jinja::Value turns = field(row, {"messages", "conversations", "conversation"});
  if (!builder.reads_logs()) {
    builder.add_turns(turns);
    return builder.finish();
  }
  // Beside token ids, a mask has one entry for each token.
  const bool has_tokens = !field(row, {"input_ids", "tokens", "token_ids"}).is_missing();
  builder.add_turns(turns, has_tokens ? jinja::Value() : parsed_if_json(row["loss_mask"]));
  // A null alone may be a table's padding, and is no sign of a failed request.
  if (const jinja::Value reply = reply_column(row);
      (!reply.is_missing() || row["error"].truthy()) && !builder.ends_in_answer())
    builder.add_reply(reply);
  return builder.finish();
}

}  // namespace

RowSchema messages_schema() {
  return {.markers = {"messages", "conversations", "conversation"}, .read = read_messages_row};
}

}  // namespace draftsmith
