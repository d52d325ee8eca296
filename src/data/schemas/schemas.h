#pragma once

#include <variant>
#include <vector>

#include "data/column_map.h"
#include "data/conversation.h"
#include "data/dataset.h"

// A schema is one form that a row of data can have. Each schema is one file in this folder and one row in schemas.cpp.
namespace draftsmith {

// Holds a conversation that a chat template has already rendered.
struct RenderedText {
  std::string text;
};

// The ids have not been checked against a vocabulary yet.
struct TokenIds {
  std::vector<int64_t> ids;
  std::vector<uint8_t> loss_mask;
};

using RowContent = std::variant<Conversation, RenderedText, TokenIds>;

struct RowContext {
  const RoleNames& roles;
  Remarks& remarks;
  int rules_version = kRulesVersion;
};

struct RowSchema {
  using Keys = std::vector<std::string_view>;

  // A row has this schema if it holds one of these keys, and `accepts` is null or agrees.
  Keys markers;
  bool (*accepts)(const jinja::Value& row) = nullptr;
  // These other keys also hold the row's text. `regenerate` drops them from rows of any schema.
  Keys text_keys;
  // These keys hold text in this schema, but are the user's own metadata in a row without its markers.
  Keys ambiguous_keys;
  // Reads a row of this schema. Throws SkipRow if the row is malformed.
  RowContent (*read)(const jinja::Value& row, const RowContext& context) = nullptr;
  bool is_conversation = true;
  // This is the first version of the rules that has the schema. From version 3 on, a schema lists all its keys of text
  // as ambiguous, and they hold text only in its own rows.
  int since_rules = 1;
};

RowSchema alpaca_schema();
RowSchema column_pair_schema();
RowSchema langfuse_schema();
RowSchema litellm_schema();
RowSchema messages_schema();
RowSchema otel_schema();
RowSchema prompt_completion_schema();
RowSchema rendered_text_schema();
RowSchema request_response_schema();
RowSchema responses_schema();
RowSchema token_ids_schema();

// Returns the column that holds a reply to the row's messages, if there is one.
jinja::Value reply_column(const jinja::Value& row);
// Works as reply_column() does, and also takes the columns that answer a question in plain text.
jinja::Value answer_column(const jinja::Value& row);

// Returns the first schema that the row has. Throws SkipRow if it has none.
const RowSchema& schema_of(const jinja::Value& row, int rules_version = kRulesVersion);

// Holds what the user's flags say about reading a row.
struct RowOptions {
  RoleNames roles{{}};
  ColumnMap columns{{}};
  std::vector<std::string> logged_models;  // empty to keep every model's rows
  int rules_version = kRulesVersion;

  // Takes these from a command's settings, or from DatasetOptions. Throws UserError for a malformed flag.
  template <typename Settings>
  static RowOptions of(const Settings& settings) {
    return {RoleNames(settings.role_map), ColumnMap(settings.column_map), settings.logged_models};
  }
};

// Reads a row of any schema. Throws SkipRow if it is malformed, or from a model that is not wanted.
RowContent read_row(const jinja::Value& given, const RowOptions& options, Remarks& remarks);
// Also throws SkipRow if the row holds rendered text or token ids.
Conversation read_conversation(const jinja::Value& row, const RowOptions& options, Remarks& remarks);

// A remark that starts with this ends in the name of a logged model.
inline constexpr std::string_view kLoggedModelRemark = "were logged for the model ";

// Returns whether `key` holds part of the row's conversation, rather than the user's own metadata.
bool is_text_key(const jinja::Value& row, std::string_view key);

}  // namespace draftsmith
