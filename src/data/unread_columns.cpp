#include <algorithm>
#include <format>

#include "core/log.h"
#include "data/conversation_builder.h"
#include "data/unread_columns.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

// Returns the text that a column ends in, if the column looks like something that a model wrote or read.
std::string last_text(const std::string& name, const Value& stored) {
  constexpr size_t kLongText = 200;
  const bool names_answer = is_text_among(
      Value::string(lower_case(name)),
      {"answer", "answers", "assistant", "chosen", "completion", "completions", "generation", "generations", "output",
       "outputs", "reasoning", "reply", "response", "responses", "solution", "target", "thinking"});
  const Value value = parsed_if_json(stored);
  const Value last = items_of(value).empty() ? value : value.items().back();
  const bool is_turn = field(last, {"role", "from"}).is_string();
  const Value text = is_turn ? field(last, {"content", "value"}) : last;
  // A short answer without spaces is for grading.
  if (!text.is_string() || !holds(trim(text.text()), " ")) return "";
  return names_answer || is_turn || text.text().size() >= kLongText ? std::string(trim(text.text())) : "";
}

// Only the end of the text is looked for, since inline reasoning and tags are taken apart.
bool is_read(std::string_view text, const Conversation& conversation) {
  constexpr size_t kEnd = 24;
  const std::string_view end = text.substr(text.size() - std::min(text.size(), kEnd));
  return text.ends_with('>') || text.starts_with("data:") || text.starts_with("event:") ||
         std::ranges::any_of(conversation.messages, [&](const Message& message) {
           return holds(message.content, end) || holds(message.reasoning, end) ||
                  holds(message.content_with_reasoning, end);
         });
}

}  // namespace

void remark_on_unread_columns(const Value& row, Conversation& conversation, Remarks& remarks) {
  for (const auto& [name, value] : row.entries()) {
    const std::string text = last_text(name, value);
    if (text.empty() || is_read(text, conversation)) continue;
    remarks.push_back(std::format("have text in {} that is left unread; --map-column can name it", excerpt(name)));
    if (conversation.why_no_answer.empty())
      conversation.why_no_answer =
          std::format("{} is left unread; if it is the answer, pass --map-column answer=COLUMN", excerpt(name));
  }
}

}  // namespace draftsmith
