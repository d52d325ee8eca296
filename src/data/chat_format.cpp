#include "data/chat_format.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kOpenThink = "<think>";
constexpr std::string_view kCloseThink = "</think>";

// The made-up conversations use these texts, which no template contains.
constexpr const char* kQuestion = "q7319";
constexpr const char* kAnswer = "a7319";
constexpr const char* kReasoning = "r7319";

std::string after_last(std::string_view text, std::string_view part) {
  return std::string(text.substr(text.rfind(part) + part.size()));
}

bool remove_suffix(std::string_view& text, std::string_view suffix) {
  const bool found = text.ends_with(suffix);
  if (found) text.remove_suffix(suffix.size());
  return found;
}

// How a generation prompt ends.
struct PromptEnd {
  size_t think_block;  // the think block's offset, or the prompt's size if there is none
  bool open;
};

PromptEnd end_of_prompt(std::string_view prompt) {
  std::string_view rest = strip_end(prompt, is_python_space);
  const bool closed = remove_suffix(rest, kCloseThink);
  rest = strip_end(rest, is_python_space);
  if (!remove_suffix(rest, kOpenThink)) return {prompt.size(), false};
  return {rest.size(), !closed};
}

// Returns the length of an empty think block at the start of `answer`, or of its remainder if the prompt opened it.
size_t empty_think_block(std::string_view answer, bool opened) {
  std::string_view rest = strip_start(answer, is_python_space);
  if (!opened) {
    if (!rest.starts_with(kOpenThink)) return 0;
    rest = strip_start(rest.substr(kOpenThink.size()), is_python_space);
  }
  if (!rest.starts_with(kCloseThink)) return 0;
  return answer.size() -
         strip_start(rest.substr(kCloseThink.size()), [](char32_t code) { return code == '\n'; }).size();
}

// Returns the length of the marker that starts `text`: a tag, or else one line, with any space before it.
size_t marker_size(std::string_view text) {
  const std::string_view marker = strip_start(text, is_python_space);
  if (marker.empty()) return 0;
  const bool is_tag = marker.starts_with('<') && holds(marker, ">");
  return text.size() - marker.size() + (is_tag ? marker.find('>') + 1 : std::min(marker.find('\n'), marker.size()));
}

}  // namespace

bool ends_in_open_think_block(std::string_view prompt) { return end_of_prompt(prompt).open; }

ChatFormat::ChatFormat(ChatTemplate chat_template)
    : template_(std::move(chat_template)),
      syntax_(AnswerSyntax::of(template_)),
      knows_think_tags_(template_.mentions(kCloseThink) || template_.mentions(kOpenThink)) {
  learn_markers();
  learn_reasoning();
  learn_tool_calls();
}

// Renders a made-up question and this answer. Returns an empty string if the template refuses.
std::string ChatFormat::render_exchange(const Message& answer) const {
  try {
    const jinja::List messages = {template_message({.content = kQuestion}), template_message(answer)};
    return template_.render({.messages = Value::list(messages), .thinking = !answer.reasoning.empty()});
  } catch (const jinja::TemplateError&) {
    return {};
  }
}

void ChatFormat::learn_markers() {
  constexpr std::string_view kRemedy = "give a template for plain chat with --chat-template FILE";
  const Value question = template_message({.content = kQuestion});
  const Value answer = template_message({.role = Role::kAssistant, .content = kAnswer});
  std::string bare;
  std::string prompt;
  std::string without_thinking;
  std::string exchange;
  try {
    bare = template_.render({.messages = Value::list({question})});
    prompt = template_.render({.messages = Value::list({question}), .add_generation_prompt = true});
    without_thinking =
        template_.render({.messages = Value::list({question}), .add_generation_prompt = true, .thinking = false});
    exchange = template_.render({.messages = Value::list({question, answer})});
  } catch (const jinja::TemplateError& error) {
    throw UserError(template_.origin() + ", line " + std::to_string(error.line),
                    std::string("cannot render one question and its answer: ") + error.what(), kRemedy);
  }
  if (!holds(prompt, kQuestion) || !holds(exchange, kAnswer)) {
    throw UserError(template_.origin(), "does not print the messages' content", kRemedy);
  }
  const std::string ending = after_last(exchange, kAnswer);
  end_marker_ = ending.substr(0, marker_size(ending));
  after_end_marker_ = ending.substr(end_marker_.size());

  if (exchange.starts_with(prompt + " " + kAnswer)) space_before_content_ = " ";

  // Gemma 4 turns thinking off with an empty thought channel, which it prints in a prompt and never in an answer.
  if (const std::string_view before_answer(exchange.data(), exchange.rfind(kAnswer));
      !knows_think_tags_ && without_thinking.starts_with(before_answer))
    only_in_prompt_ = without_thinking.substr(before_answer.size());
  if (prompt.ends_with(only_in_prompt_)) prompt.resize(prompt.size() - only_in_prompt_.size());

  const size_t think_block = end_of_prompt(prompt).think_block;
  prompt_opens_think_ = think_block < prompt.size();
  prompt.resize(think_block);
  const bool adds_header = prompt.size() > bare.size() && prompt.starts_with(bare);
  answer_header_ = adds_header ? prompt.substr(bare.size()) : after_last(prompt, kQuestion);
}

void ChatFormat::learn_reasoning() {
  const Message thought = {.role = Role::kAssistant, .content = kAnswer, .reasoning = kReasoning};
  for (const char* field : {"reasoning_content", "reasoning", "thinking"}) {
    reasoning_field_ = field;
    const std::string text = render_exchange(thought);
    if (!holds(text, kReasoning)) continue;
    const std::string rest = after_last(text, kReasoning);
    after_reasoning_ = rest.substr(0, rest.find(kAnswer));
    return;
  }
  reasoning_field_.clear();
  if (syntax_ != nullptr && !syntax_->open_reasoning.empty() && template_.mentions(syntax_->open_reasoning)) {
    before_inline_reasoning_ = syntax_->open_reasoning;
    after_reasoning_ = syntax_->close_reasoning;
  }
  strips_inline_reasoning_ = knows_think_tags_ && !holds(render_exchange(thought), kReasoning);
}

// Templates differ in whether arguments are an object or a string, and whether absent content is empty or null.
void ChatFormat::learn_tool_calls() {
  const ToolCall call = {Value::string("call07319"), "f7319", Value::dict({{"key", Value::string("v7319")}})};
  for (const bool as_string : {false, true}) {
    for (const bool null_content : {false, true}) {
      arguments_as_string_ = as_string;
      null_beside_tool_calls_ = null_content;
      const std::string text = render_exchange({.role = Role::kAssistant, .tool_calls = {call}});
      renders_tool_calls_ = holds(text, call.name) && holds(text, "v7319");
      if (renders_tool_calls_) return;
    }
  }
}

Value ChatFormat::template_message(const Message& message) const {
  Value content = Value::string(message.content);
  if (reasoning_field_.empty() && !message.content_with_reasoning.empty() && !knows_think_tags_) {
    content = Value::string(message.content_with_reasoning);
  } else if (reasoning_field_.empty() && !message.reasoning.empty() && knows_think_tags_) {
    content = Value::string("<think>\n" + message.reasoning + after_reasoning_ + message.content);
  } else if (!message.reasoning.empty() && !before_inline_reasoning_.empty()) {
    content = Value::string(before_inline_reasoning_ + message.reasoning + after_reasoning_ + message.content);
  } else if (message.content.empty() && !message.tool_calls.empty() && null_beside_tool_calls_) {
    content = Value::none();
  }
  jinja::Dict fields = {{"role", Value::string(std::string(name_of(message.role)))}, {"content", content}};
  fields.insert(fields.end(), message.labels.begin(), message.labels.end());
  // If the reasoning field is present, even empty, a template does not mistake a quoted tag for the end of reasoning.
  const bool quotes_tag = message.role == Role::kAssistant && holds(message.content, kCloseThink);
  if (!reasoning_field_.empty() && (!message.reasoning.empty() || quotes_tag)) {
    fields.emplace_back(reasoning_field_, Value::string(message.reasoning));
  }

  jinja::List calls;
  for (const ToolCall& call : message.tool_calls) {
    const Value arguments = arguments_as_string_ ? Value::string(to_json(call.arguments)) : call.arguments;
    jinja::Dict entries = {{"type", Value::string("function")},
                           {"function", Value::dict({{"name", Value::string(call.name)}, {"arguments", arguments}})}};
    if (!call.id.is_missing()) entries.emplace(entries.begin(), "id", call.id);
    calls.push_back(Value::dict(std::move(entries)));
  }
  if (!calls.empty()) fields.emplace_back("tool_calls", Value::list(std::move(calls)));
  return Value::dict(std::move(fields));
}

jinja::List ChatFormat::template_messages(const Conversation& conversation) const {
  jinja::List messages;
  messages.reserve(conversation.messages.size());
  for (const Message& message : conversation.messages) {
    if (!message.tool_calls.empty() && !renders_tool_calls_) {
      throw SkipRow("template_lacks_tool_calls", "the chat template does not print tool calls");
    }
    messages.push_back(template_message(message));
  }
  return messages;
}

std::string ChatFormat::render_prompt(const Conversation& conversation) const {
  return template_.render(
      {Value::list(template_messages(conversation)), conversation.tools, true, {}, conversation.template_variables});
}

void ChatFormat::check_for_stop_markers(const Message& message) const {
  const std::string end_of_sequence = to_text(template_.variable("eos_token"));
  for (const std::string_view marker : {trim(end_marker_), std::string_view(end_of_sequence)}) {
    const auto in_call = [&](const ToolCall& call) { return holds(call.name + to_json(call.arguments), marker); };
    if (!marker.empty() && (holds(message.content, marker) || holds(message.reasoning, marker) ||
                            std::ranges::any_of(message.tool_calls, in_call))) {
      throw SkipRow("stop_token_in_answer", "an answer holds " + excerpt(marker) + ", where the target would stop");
    }
  }
}

void ChatFormat::remark_on_reasoning(const Conversation& conversation, const Message& message, bool rendered,
                                     Remarks& remarks) const {
  Value served_thinking = Value::dict(conversation.template_variables)["enable_thinking"];
  if (!served_thinking.is_defined()) served_thinking = template_.variable("enable_thinking");
  if (message.reasoning.empty()) {
    if (!prompt_opens_think_ && reasoning_field_.empty()) return;
    if (served_thinking.is_defined() && !served_thinking.truthy()) return;
    remarks.emplace_back(
        "have answers without reasoning, trained as with thinking off; to serve with thinking on, "
        "train on answers that have it");
  } else if (!rendered) {
    remarks.emplace_back("have reasoning that the chat template leaves out");
  } else if (served_thinking.is_defined() && !served_thinking.truthy()) {
    remarks.emplace_back("have reasoning, trained as with thinking on in spite of enable_thinking=false");
  }
}

// Once a final answer follows them, gpt-oss's template drops what came before its tool calls. The target still saw that
// text while it wrote the answer. Returns an empty string if no earlier message calls a tool.
std::string ChatFormat::prompt_without_reasoning(const Conversation& conversation, size_t index) const {
  std::vector<Message> earlier(conversation.messages.begin(),
                               conversation.messages.begin() + static_cast<ptrdiff_t>(index));
  if (std::ranges::all_of(earlier, [](const Message& message) { return message.tool_calls.empty(); })) return {};
  jinja::List shown;
  for (Message& message : earlier) {
    if (!message.tool_calls.empty()) message = {.role = message.role, .tool_calls = message.tool_calls};
    shown.push_back(template_message(message));
  }
  return template_.render({Value::list(shown), conversation.tools, true,
                           !conversation.messages[index].reasoning.empty(), conversation.template_variables});
}

Turn ChatFormat::render_turn(const Conversation& conversation, const jinja::List& messages, size_t index,
                             Remarks& remarks) const {
  const Message& message = conversation.messages[index];
  check_for_stop_markers(message);
  const bool thinks = !message.reasoning.empty();
  jinja::List shown(messages.begin(), messages.begin() + static_cast<ptrdiff_t>(index));
  const auto render = [&](bool add_generation_prompt) {
    return template_.render(
        {Value::list(shown), conversation.tools, add_generation_prompt, thinks, conversation.template_variables});
  };
  Turn turn = {.prompt = render(true)};
  const PromptEnd end = end_of_prompt(turn.prompt);
  shown.push_back(messages[index]);
  std::string whole = render(false);

  if (whole.starts_with(turn.prompt) && !(thinks && strips_inline_reasoning_)) {
    turn.answer = whole.substr(turn.prompt.size());
  } else if (std::string_view header = turn.prompt;
             !only_in_prompt_.empty() && remove_suffix(header, only_in_prompt_) && whole.starts_with(header)) {
    turn.answer = whole.substr(header.size());
  } else if (const std::string shorter = prompt_without_reasoning(conversation, index);
             !shorter.empty() && shorter != turn.prompt && whole.starts_with(shorter)) {
    turn.answer = whole.substr(shorter.size());
    turn.drops_earlier_reasoning = true;
  } else {
    // Some templates, such as DeepSeek-R1's, have the target think but never print a think block in a message.
    Message bare = message;
    bare.reasoning.clear();
    shown.back() = template_message(bare);
    whole = render(false);
    if (!whole.starts_with(std::string_view(turn.prompt).substr(0, end.think_block))) {
      throw SkipRow("template_mismatch", "message " + std::to_string(index + 1) +
                                             " is not rendered as a continuation of its own generation prompt");
    }
    if (thinks && strips_inline_reasoning_ && end.think_block == turn.prompt.size()) turn.answer = "<think>\n";
    if (end.open || !turn.answer.empty()) turn.answer += message.reasoning + after_reasoning_;
    turn.answer += whole.substr(end.think_block);
  }
  if (!thinks && knows_think_tags_ && (end.open || end.think_block == turn.prompt.size())) {
    const size_t block = empty_think_block(turn.answer, end.open);
    turn.prompt += turn.answer.substr(0, block);
    turn.answer.erase(0, block);
  }
  remark_on_reasoning(conversation, message, holds(turn.answer, message.reasoning), remarks);

  std::string_view answer = turn.answer;
  remove_suffix(answer, after_end_marker_);
  if (message.cut) {
    remarks.emplace_back(
        "have an answer that was cut at the token limit, trained without an end marker; --drop-cut leaves these out");
    remove_suffix(answer, end_marker_);
    const bool cut_in_reasoning = thinks && message.content.empty() && message.tool_calls.empty();
    if (cut_in_reasoning && !remove_suffix(answer, after_reasoning_)) {
      remove_suffix(answer, strip_end(after_reasoning_, is_python_space));
    }
  }
  turn.answer.resize(answer.size());
  return turn;
}

std::vector<Turn> ChatFormat::split_rendered(std::string_view text, Remarks& remarks) const {
  if (trim(answer_header_).empty() || !holds(text, answer_header_)) {
    throw SkipRow("no_assistant_marker", "`text` lacks " + to_json(Value::string(answer_header_)) +
                                             ", with which the target's template starts an answer");
  }
  std::vector<Turn> turns;
  for (size_t start = text.find(answer_header_); start != kNowhere; start = text.find(answer_header_)) {
    start += answer_header_.size();
    const std::string_view rest = text.substr(start);
    if (const size_t block = knows_think_tags_ ? empty_think_block(rest, false) : 0) {
      start += block;
    } else if (!only_in_prompt_.empty() && rest.starts_with(only_in_prompt_)) {
      start += only_in_prompt_.size();
    } else if (prompt_opens_think_ && rest.starts_with(kOpenThink)) {
      start += kOpenThink.size() + (rest.starts_with("<think>\n") ? 1 : 0);
    } else if (prompt_opens_think_) {
      remarks.emplace_back("are rendered text without the think block that a server would add");
    }
    const size_t marker = end_marker_.empty() ? kNowhere : text.find(end_marker_, start);
    const size_t end = marker == kNowhere ? text.size() : marker + end_marker_.size();
    turns.push_back({std::string(text.substr(0, start)), std::string(text.substr(start, end - start))});
    text.remove_prefix(end);
  }
  return turns;
}

}  // namespace draftsmith
