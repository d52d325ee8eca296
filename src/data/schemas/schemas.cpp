#include "data/schemas/schemas.h"

#include <algorithm>

#include "core/log.h"
#include "data/conversation_builder.h"
#include "data/unread_columns.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

// The first match wins. Logs come first, since some also have `messages`. Conversations come before text and ids, which
// may have been made for another model. The schemas with the commonest column names come last.
const std::vector<RowSchema>& row_schemas() {
  static const std::vector<RowSchema> schemas{
      otel_schema(),          langfuse_schema(),  litellm_schema(),           request_response_schema(),
      messages_schema(),      alpaca_schema(),    prompt_completion_schema(), token_ids_schema(),
      rendered_text_schema(), responses_schema(), column_pair_schema(),
  };
  return schemas;
}

void check_logged_model(const Conversation& conversation, const RowOptions& options, Remarks& remarks) {
  const std::vector<std::string>& logged = conversation.logged_models;
  if (logged.empty()) return;
  remarks.push_back(std::string(kLoggedModelRemark) + logged.front());
  if (options.logged_models.empty() || std::ranges::find_first_of(logged, options.logged_models) != logged.end())
    return;
  throw SkipRow("other_model", "it was logged for " + excerpt(logged.front()) + ", which --logged-model does not name");
}

}  // namespace

jinja::Value reply_column(const jinja::Value& row) {
  return field(row, {"completion", "response", "output", "chosen"});
}

jinja::Value answer_column(const jinja::Value& row) {
  return field(row, {"completion", "response", "output", "chosen", "solution", "answer"});
}

const RowSchema& schema_of(const jinja::Value& row, int rules_version) {
  // `regenerate` keeps a log's metadata, which must not make its row look like that log again.
  if (row["regenerated"].is_dict()) rules_version = std::min(rules_version, 2);
  const auto is_there = [&](std::string_view key) { return !row[key].is_missing(); };
  for (const RowSchema& schema : row_schemas()) {
    if (schema.since_rules <= rules_version && std::ranges::any_of(schema.markers, is_there) &&
        (schema.accepts == nullptr || schema.accepts(row)))
      return schema;
  }
  std::vector<std::string> found;
  for (const auto& [key, value] : row.entries()) found.push_back(key);
  throw SkipRow("unknown_form",
                "expected one of `messages`, `conversations`, `request`, `instruction`, `prompt`, `question`, "
                "`input_ids`, `text`; found " +
                    excerpt(join(found, ", ")) + "; --map-column names columns of your own");
}

RowContent read_row(const jinja::Value& given, const RowOptions& options, Remarks& remarks) {
  const jinja::Value row = options.columns.apply(given);
  RowContent content = schema_of(row, options.rules_version).read(row, {options.roles, remarks, options.rules_version});
  if (auto* conversation = std::get_if<Conversation>(&content); conversation != nullptr && options.rules_version >= 3) {
    check_logged_model(*conversation, options, remarks);
    remark_on_unread_columns(row, *conversation, remarks);
  }
  return content;
}

Conversation read_conversation(const jinja::Value& row, const RowOptions& options, Remarks& remarks) {
  if (!schema_of(options.columns.apply(row), options.rules_version).is_conversation)
    throw SkipRow("not_a_conversation", "rendered text and token ids have no turns to rewrite; give messages");
  return std::get<Conversation>(read_row(row, options, remarks));
}

bool is_text_key(const jinja::Value& row, std::string_view key) {
  const auto lists_key = [&](const RowSchema::Keys& keys) { return std::ranges::count(keys, key) > 0; };
  const auto is_defined = [&](std::string_view marker) { return row[marker].is_defined(); };
  return lists_key(ConversationBuilder::common_fields()) ||
         std::ranges::any_of(row_schemas(), [&](const RowSchema& schema) {
           if (schema.since_rules >= 3) return lists_key(schema.ambiguous_keys) && &schema == &schema_of(row);
           return lists_key(schema.markers) || lists_key(schema.text_keys) ||
                  (lists_key(schema.ambiguous_keys) && std::ranges::any_of(schema.markers, is_defined));
         });
}

}  // namespace draftsmith
