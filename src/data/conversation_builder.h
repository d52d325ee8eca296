#pragma once

#include <initializer_list>
#include <optional>

#include "data/conversation.h"

// The row schemas share these helpers for reading a conversation. Each throws SkipRow for a malformed row.
namespace draftsmith {

using Names = std::initializer_list<std::string_view>;

// Returns the first of these fields that is not empty, or else the first that is present.
jinja::Value field(const jinja::Value& object, Names names);
// Returns the text of a field. `name` names the field in the error message.
std::string text_of(const jinja::Value& value, std::string_view name);

// Returns whether a list of turns or items starts a value, which may be stored as a string of JSON.
bool is_turn_list(const jinja::Value& value);

class ConversationBuilder {
 public:
  ConversationBuilder(const jinja::Value& row, const RoleNames& roles, Remarks& remarks, int rules_version);

  // Returns the fields that the builder itself reads from a row of any schema.
  static std::vector<std::string_view> common_fields();

  // `content` is text, one content part or a list of parts.
  Message& add(Role role, const jinja::Value& content);
  // Adds an assistant's message and separates its inline reasoning. A missing answer adds nothing.
  void add_answer(const jinja::Value& content);
  // Adds a list of messages, which may be stored as a string of JSON. The optional `mask` has a flag for each.
  void add_turns(const jinja::Value& given, const jinja::Value& mask = {});
  // Adds pairs of a question and its answer, as in LLaMA-Factory's `history`.
  void add_history(const jinja::Value& given);
  // Ends the prompt, and adds a reply in any form that read_reply() takes.
  void add_reply(const jinja::Value& stored);
  // Adds an answer from a column of a table, with any reasoning from another column.
  void add_answer_column(const jinja::Value& stored);
  // Marks every message so far as part of the prompt, so that none is trained on.
  void end_prompt();
  // Removes the last message and returns it, if it is the assistant's.
  std::optional<Message> take_last_answer();
  bool ends_in_answer() const {
    return !conversation_.messages.empty() && conversation_.messages.back().role == Role::kAssistant;
  }
  // Returns whether the forms that came with version 3 of the rules are read. A row that `regenerate` wrote has none of
  // them, whatever its text and metadata look like.
  bool reads_logs() const { return reads_logs_; }
  void remark(std::string text) { remarks_.push_back(std::move(text)); }

  // Applies the row's own system prompt and finish_reason.
  Conversation finish();

 private:
  void add_turn(const jinja::Value& turn);
  void add_reply_turns(const jinja::Value& stored);
  void join_last_two_turns();
  void add_system_column(std::string text);

  const jinja::Value& row_;
  const RoleNames& roles_;
  Remarks& remarks_;
  int rules_version_;
  bool reads_logs_;
  Conversation conversation_;
  size_t prompt_size_ = 0;
};

}  // namespace draftsmith
