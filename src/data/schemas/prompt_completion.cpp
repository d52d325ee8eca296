// Reads a prompt and a completion, each of which is either text or a list of messages.
#include <algorithm>

#include "data/conversation_builder.h"
#include "data/schemas/schemas.h"
#include "text/jinja/json.h"

namespace draftsmith {
namespace {

// A string is plain text here, unless the whole of it is a JSON list of messages.
jinja::Value as_turns(const jinja::Value& value) {
  if (!value.is_string() || !value.text().starts_with("[{")) return value;
  try {
    const jinja::Value turns = jinja::parse_json(value.text());
    const auto is_turn = [](const jinja::Value& turn) {
      return turn["role"].is_string() && turn["content"].is_defined();
    };
    return std::ranges::all_of(turns.items(), is_turn) ? turns : value;
  } catch (const jinja::JsonError&) {
    return value;
  }
}

// Joins `input` to the prompt, as Alpaca does to its instruction. Some data sets repeat the prompt there instead.
jinja::Value with_input(const jinja::Value& prompt, const jinja::Value& row) {
  const jinja::Value& input = row["input"];
  if (!prompt.is_string() || !(input.is_string() || input.is_number()) || to_text(input).empty() ||
      to_text(input) == prompt.text())
    return prompt;
  return jinja::Value::string(prompt.text() + (prompt.text().empty() ? "" : "\n") + to_text(input));
}

RowContent read_prompt_row(const jinja::Value& row, const RowContext& context) {
  ConversationBuilder builder(row, context.roles, context.remarks, context.rules_version);
  if (builder.reads_logs()) builder.add_history(row["history"]);
  const jinja::Value prompt = as_turns(row["prompt"]);
  if (prompt.is_list()) {
    builder.add_turns(prompt);
  } else {
    builder.add(Role::kUser, context.rules_version >= 2 ? with_input(prompt, row) : prompt);
    builder.remark("are a prompt and a completion, read as a user turn and an assistant turn");
  }
  if (builder.reads_logs()) {
    // Beside a list of turns, `answer` and `solution` are for grading a reply, and are not one.
    if (prompt.is_list()) {
      builder.add_reply(reply_column(row));
    } else {
      builder.add_answer_column(answer_column(row));
    }
    return builder.finish();
  }
  builder.end_prompt();
  if (const jinja::Value answer = as_turns(context.rules_version >= 2 ? field(row, {"completion", "response", "output"})
                                                                      : field(row, {"completion", "response"}));
      answer.is_list()) {
    builder.add_turns(answer);
  } else {
    builder.add_answer(answer);
  }
  return builder.finish();
}

}  // namespace

RowSchema prompt_completion_schema() {
  return {.markers = {"prompt"},
          .text_keys = {"completion", "response", "output"},
          .ambiguous_keys = {"input", "history"},
          .read = read_prompt_row};
}

}  // namespace draftsmith
