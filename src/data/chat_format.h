#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "data/conversation.h"
#include "data/syntaxes/syntaxes.h"
#include "text/chat_template.h"

namespace draftsmith {

// What a server would send to the target, and what the target would write back.
struct Turn {
  std::string prompt;
  std::string answer;
  bool drops_earlier_reasoning = false;  // Set if rendering the answer removes earlier reasoning from the prompt.
};

// Returns whether the text that follows this prompt starts inside a think block.
bool ends_in_open_think_block(std::string_view prompt);

// Splits a template's output into prompts and answers. It learns the template's conventions by rendering a few made-up
// conversations, and never looks for markers in a conversation's own text.
class ChatFormat {
 public:
  // A template that cannot render one question and its answer is a UserError.
  explicit ChatFormat(ChatTemplate chat_template);

  // Returns the marker that ends an answer, with any space before it.
  const std::string& end_marker() const { return end_marker_; }
  bool knows_think_tags() const { return knows_think_tags_; }
  // Returns null for a template with <think> and <tool_call> tags, or with no markers at all.
  const AnswerSyntax* syntax() const { return syntax_; }
  // Returns the space that the template prints between a prompt and the answer's content, which the model writes too.
  const std::string& space_before_content() const { return space_before_content_; }

  // The functions below throw SkipRow or jinja::TemplateError.

  // Returns the messages in the form that this template expects.
  jinja::List template_messages(const Conversation& conversation) const;
  // Renders the prompt for an answer to the last message. The template and its arguments decide whether thinking is on.
  std::string render_prompt(const Conversation& conversation) const;
  // `messages` comes from template_messages(), and the one at `index` is the assistant's.
  Turn render_turn(const Conversation& conversation, const jinja::List& messages, size_t index, Remarks& remarks) const;
  // Splits text that is rendered already, and so has only markers to go by. Each prompt starts where the previous
  // answer ended.
  std::vector<Turn> split_rendered(std::string_view text, Remarks& remarks) const;

 private:
  void learn_markers();
  void learn_reasoning();
  void learn_tool_calls();
  std::string render_exchange(const Message& answer) const;

  jinja::Value template_message(const Message& message) const;
  std::string prompt_without_reasoning(const Conversation& conversation, size_t index) const;
  void check_for_stop_markers(const Message& message) const;
  void remark_on_reasoning(const Conversation& conversation, const Message& message, bool rendered,
                           Remarks& remarks) const;

  ChatTemplate template_;
  const AnswerSyntax* syntax_;
  std::string answer_header_;   // the generation prompt, without a think block
  std::string only_in_prompt_;  // what ends the prompt with thinking off, and is missing from a rendered answer
  std::string space_before_content_;
  std::string end_marker_;
  std::string after_end_marker_;
  bool prompt_opens_think_ = false;
  bool knows_think_tags_ = false;
  std::string reasoning_field_;          // empty if the template has none
  std::string before_inline_reasoning_;  // empty unless the syntax has markers that the template knows
  bool strips_inline_reasoning_ = false;
  std::string after_reasoning_ = "\n</think>\n\n";
  bool renders_tool_calls_ = false;
  bool arguments_as_string_ = false;
  bool null_beside_tool_calls_ = false;
};

}  // namespace draftsmith
