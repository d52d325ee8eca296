#include "data/conversation_builder.h"

#include <algorithm>
#include <format>

#include "data/replies/reply.h"
#include "data/tool_calls.h"
#include "data/turns/turns.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;

void refuse_media(std::string_view kind) {
  for (const std::string medium : {"image", "audio", "video"}) {
    if (holds(kind, medium)) throw SkipRow(medium + "_content", "only text can be trained on; found " + excerpt(kind));
  }
}

void refuse_media_fields(const Value& object) {
  for (const char* name : {"image", "images", "image_url", "audio", "audios", "video", "videos"}) {
    if (object[name].truthy()) refuse_media(name);
  }
}

void append_part(const Value& part, Message& message) {
  if (part.is_string()) {
    message.content += part.text();
    return;
  }
  const std::string type = text_of(part["type"], "type");
  refuse_media(type);
  refuse_media_fields(part);
  if (type == "thinking" || type == "reasoning") {
    message.reasoning += text_of(field(part, {type, "text"}), type);
  } else if (part["text"].is_string()) {
    message.content += part["text"].text();
  } else {
    throw SkipRow("bad_message", "a part of the content is not text: " + excerpt(to_json(part)));
  }
}

void read_content(const Value& content, Message& message) {
  const auto is_part = [](const Value& part) {
    const std::string type = part["type"].is_string() ? part["type"].text() : "";
    return type.ends_with("text") || holds(type, "image") || holds(type, "audio") || holds(type, "video");
  };
  const bool is_result = content.is_dict() || (content.is_list() && std::ranges::none_of(content.items(), is_part));
  if (message.role == Role::kTool && is_result) {
    message.content = to_json(content);
  } else if (content.is_list()) {
    for (const Value& part : content.items()) append_part(part, message);
  } else if (content.is_dict()) {
    append_part(content, message);
  } else {
    message.content = text_of(content, "content");
  }
}

// Reasoning is inline if the answer opens with the tag, or has the closing tag on a line of its own, as when the
// prompt held the opening one. Anywhere else a tag is only being quoted.
void separate_reasoning(Message& message) {
  constexpr std::string_view kOpen = "<think>";
  constexpr std::string_view kClose = "</think>";
  if (!message.reasoning.empty()) return;
  std::string given = message.content;
  std::string_view text = strip_start(given, is_python_space);
  const bool opened = text.starts_with(kOpen);
  size_t end = text.find("\n</think>\n");
  if (end != std::string_view::npos && !opened && holds(text.substr(0, end), kOpen)) return;
  if (end == std::string_view::npos && !opened) return;
  end = std::min(text.find(kClose, end == std::string_view::npos ? 0 : end), text.size());
  const size_t start = opened ? kOpen.size() : 0;
  message.reasoning = trim(text.substr(start, end - start));
  text.remove_prefix(std::min(end + kClose.size(), text.size()));
  message.content = strip_start(text, is_python_space);
  message.content_with_reasoning = std::move(given);
}

bool is_off(const Value& flag, int rules_version) {
  if (flag.is_missing()) return false;
  if (rules_version >= 2 && (to_text(flag) == "-100" || to_text(flag) == "-100.0")) return true;
  return flag.is_string() ? is_text_among(Value::string(lower_case(flag.text())), {"0", "0.0", "false"})
                          : !flag.truthy();
}

bool is_switched_off(const Value& turn, int rules_version) {
  const auto says_off = [&](std::string_view name) { return is_off(turn[name], rules_version); };
  // torchtune's `masked` has the opposite sense to the other flags.
  return std::ranges::any_of(Names{"loss", "loss_mask", "weight", "train"}, says_off) ||
         (rules_version >= 3 && (says_off("step_loss_mask") || (turn["masked"].truthy() && !says_off("masked"))));
}

bool was_cut(const Value& object, int rules_version) {
  return rules_version >= 3 ? says_cut_short(object) : to_text(object["finish_reason"]) == "length";
}

// Other trainers keep the tools in the system turn or in the row's metadata.
Value find_tools(const Value& row) {
  const Value turns = parsed_if_json(field(row, {"messages", "conversations", "conversation"}));
  const Value first_turn = items_of(turns).empty() ? Value() : parsed_if_json(turns.items().front());
  for (const Value& place : {row, first_turn, parsed_if_json(row["metadata"])}) {
    if (const Value tools = field(place, {"tools", "functions"}); tools.truthy()) return tools;
  }
  return {};
}

// A server gives a request's reasoning_effort to the template too.
jinja::Dict template_variables_of(const Value& row) {
  const Value given =
      row["chat_template_kwargs"].truthy() ? row["chat_template_kwargs"] : row["extra_body"]["chat_template_kwargs"];
  const Value arguments = unpack_json(given, "chat_template_kwargs", "bad_message");
  if (!arguments.is_missing() && !arguments.is_dict())
    throw SkipRow("bad_message", "`chat_template_kwargs` is " + arguments.type_name() + ", not an object");
  jinja::Dict variables = arguments.is_dict() ? arguments.entries() : jinja::Dict();
  // A table pads each row's object with the other rows' keys.
  std::erase_if(variables, [](const auto& entry) { return entry.second.is_missing(); });
  if (row["reasoning_effort"].is_string() && row["reasoning_effort"].truthy())
    variables.emplace(variables.begin(), "reasoning_effort", row["reasoning_effort"]);
  return Value::dict(std::move(variables)).entries();
}

// LangChain names a call's arguments `args`, and may keep the calls among a turn's `additional_kwargs`.
Value with_langchain_calls(const Value& calls, const Value& turn) {
  Value all = calls.truthy() ? calls : turn["additional_kwargs"]["tool_calls"];
  if (!all.is_list()) return all;
  jinja::List renamed = all.items();
  for (Value& call : renamed) {
    if (call["args"].is_dict() && call["arguments"].is_missing())
      call = with_fields(call, {{"arguments", call["args"]}});
  }
  return Value::list(std::move(renamed));
}

// A system prompt is text, or a list of text blocks.
std::string system_text(const Value& system) {
  std::string text;
  for (const Value& block : items_of(system))
    text += text_of(block.is_string() ? block : field(block, {"text", "content"}), "system");
  return system.is_list() ? text : text_of(system, "system");
}

}  // namespace

Value field(const Value& object, Names names) {
  Value empty;
  for (const std::string_view name : names) {
    if (object[name].truthy()) return object[name];
    if (empty.is_missing()) empty = object[name];
  }
  return empty;
}

std::string text_of(const Value& value, std::string_view name) {
  if (value.is_missing()) return {};
  if (value.is_string() || value.is_number()) return to_text(value);
  throw SkipRow("bad_message", excerpt(name) + " is " + value.type_name() + ", not text");
}

bool is_turn_list(const Value& value) {
  const Value list = parsed_if_json(value);
  return !items_of(list).empty() && field(parsed_if_json(list.items().front()), {"role", "from", "type"}).is_string();
}

ConversationBuilder::ConversationBuilder(const Value& row, const RoleNames& roles, Remarks& remarks, int rules_version)
    : row_(row),
      roles_(roles),
      remarks_(remarks),
      rules_version_(rules_version),
      reads_logs_(rules_version >= 3 && !row["regenerated"].is_dict()),
      conversation_{.tools = reads_logs_ ? nest_flat_tools(find_tools(row))
                                         : read_tools(field(row, {"tools", "functions"}))} {
  if (rules_version >= 3) conversation_.template_variables = template_variables_of(row);
}

std::vector<std::string_view> ConversationBuilder::common_fields() {
  return {"tools", "functions", "system", "system_prompt", "finish_reason"};
}

Message& ConversationBuilder::add(Role role, const Value& content) {
  Message& message = conversation_.messages.emplace_back(role);
  read_content(content, message);
  return message;
}

void ConversationBuilder::add_answer(const Value& content) {
  if (!content.is_missing()) separate_reasoning(add(Role::kAssistant, content));
}

void ConversationBuilder::add_turns(const Value& given, const Value& mask) {
  const Value turns = unpack_json(given, "messages", "bad_message");
  if (turns.is_missing()) return;
  if (!turns.is_list()) throw SkipRow("bad_message", "the messages are " + turns.type_name() + ", not a list");
  if (mask.is_list() && mask.items().size() != turns.items().size()) {
    throw SkipRow("mask_length_mismatch", std::format("there are {} messages, and `loss_mask` has {} entries",
                                                      turns.items().size(), mask.items().size()));
  }
  for (size_t index = 0; index < turns.items().size(); ++index) {
    const Value turn = unpack_json(turns.items()[index], "a message", "bad_message");
    if (!reads_logs_) {
      add_turn(turn);
      continue;
    }
    const bool is_masked = mask.is_list() && is_off(mask.items()[index], rules_version_);
    for (const Value& plain : plain_turns(turn, {roles_, !conversation_.tools.is_missing()})) {
      add_turn(is_masked ? with_fields(plain, {{"train", Value::boolean(false)}}) : plain);
      join_last_two_turns();
    }
  }
}

// Adjacent reasoning, text and calls are one answer. Two adjacent texts stay two.
void ConversationBuilder::join_last_two_turns() {
  std::vector<Message>& messages = conversation_.messages;
  if (messages.size() < prompt_size_ + 2) return;
  Message& first = messages[messages.size() - 2];
  const Message& second = messages.back();
  if (first.role != Role::kAssistant || second.role != Role::kAssistant || first.cut) return;
  if (!trim(first.content).empty() && !trim(second.content).empty()) return;
  if (!first.content_with_reasoning.empty()) first.content_with_reasoning += second.content;
  if (trim(first.content).empty()) first.content = second.content;
  first.reasoning += (first.reasoning.empty() || second.reasoning.empty() ? "" : "\n\n") + second.reasoning;
  first.tool_calls.insert(first.tool_calls.end(), second.tool_calls.begin(), second.tool_calls.end());
  first.train = first.train && second.train;
  first.cut = second.cut;
  messages.pop_back();
}

void ConversationBuilder::add_turn(const Value& turn) {
  const Value speaker = field(turn, {"role", "from"});
  if (!speaker.is_string()) throw SkipRow("bad_message", "a message has no `role` or `from`");
  const Role role = roles_.find(speaker.text());
  const std::string name = lower_case(speaker.text());
  if (name == "developer") remark("have a `developer` message, read as `system`");
  refuse_media_fields(turn);
  const Value content = field(turn, {"content", "value", "text"});
  if (content.is_missing() && role == Role::kSystem) return;
  if (content.is_missing() && role == Role::kUser) {
    throw SkipRow("bad_message", "a user's message has no `content` or `value`");
  }
  const bool content_is_call = name == "function_call" && role == Role::kAssistant;
  Message& message = add(role, content_is_call ? Value() : content);
  for (const char* label : {"name", "tool_call_id"}) {
    if (turn[label].is_string()) message.labels.emplace_back(label, turn[label]);
  }
  if (role != Role::kAssistant) return;

  const std::string reasoning = text_of(field(turn, {"reasoning_content", "reasoning", "thinking"}), "reasoning");
  message.reasoning = trim(reasoning.empty() ? message.reasoning : reasoning);
  separate_reasoning(message);
  Value calls = content_is_call ? content : field(turn, {"tool_calls", "function_call"});
  if (reads_logs_) calls = with_langchain_calls(calls, turn);
  message.tool_calls = read_tool_calls(calls, conversation_.tools);
  message.train = !is_switched_off(turn, rules_version_);
  message.cut = was_cut(turn, rules_version_);
}

void ConversationBuilder::end_prompt() {
  for (Message& message : conversation_.messages) message.train = false;
  prompt_size_ = conversation_.messages.size();
}

void ConversationBuilder::add_reply_turns(const Value& stored) {
  const Reply reply = read_reply(stored);
  std::vector<Message>& messages = conversation_.messages;
  // Preference data may repeat the prompt before the chosen answer.
  if (!reply.turns.empty() &&
      is_text_among(field(reply.turns.front(), {"role", "from"}), {"system", "user", "human"}) &&
      row_["chosen"].truthy()) {
    messages.clear();
    prompt_size_ = 0;
  }
  add_turns(Value::list(reply.turns));
  if (reply.is_cut && messages.size() > prompt_size_) messages.back().cut = true;
  if (reply.has_failed) conversation_.why_no_answer = "the request failed";
  if (reply.has_more_choices) remark("hold several answers to one request, of which the first is read");
  if (!reply.model.empty()) conversation_.logged_models.push_back(reply.model);
}

void ConversationBuilder::add_reply(const Value& stored) {
  end_prompt();
  add_reply_turns(stored);
  conversation_.has_reply_apart =
      prompt_size_ > 0 && conversation_.messages.size() == prompt_size_ + 1 && ends_in_answer();
}

void ConversationBuilder::add_answer_column(const Value& stored) {
  if (!reads_logs_) return add_answer(stored);
  add_reply_turns(stored);
  const Value reasoning = field(row_, {"reasoning_content", "reasoning", "thinking"});
  if (ends_in_answer() && reasoning.is_string() && conversation_.messages.back().reasoning.empty())
    conversation_.messages.back().reasoning = trim(reasoning.text());
}

std::optional<Message> ConversationBuilder::take_last_answer() {
  if (!ends_in_answer()) return {};
  Message last = std::move(conversation_.messages.back());
  conversation_.messages.pop_back();
  return last;
}

void ConversationBuilder::add_history(const Value& given) {
  const Value history = unpack_json(given, "history", "bad_message");
  if (!history.truthy()) return;
  if (reads_logs_ && is_turn_list(history)) return add_turns(history);
  const auto is_pair = [](const Value& pair) { return pair.is_list() && pair.items().size() == 2; };
  if (!history.is_list() || !std::ranges::all_of(history.items(), is_pair))
    throw SkipRow("bad_message", "`history` is not a list of [question, answer] pairs");
  for (const Value& pair : history.items()) {
    add(Role::kUser, pair.items()[0]);
    add_answer(pair.items()[1]);
  }
}

void ConversationBuilder::add_system_column(std::string text) {
  std::vector<Message>& messages = conversation_.messages;
  if (text.empty() || messages.empty()) return;
  if (messages[0].role != Role::kSystem) {
    messages.insert(messages.begin(), {.role = Role::kSystem, .content = std::move(text)});
  } else if (messages[0].content != text) {
    remark("have both a system turn and a `system` field; the turn was used");
  }
}

Conversation ConversationBuilder::finish() {
  refuse_media_fields(row_);
  const Value system = field(row_, {"system", "system_prompt"});
  add_system_column(reads_logs_ ? system_text(system) : text_of(system, "system"));
  if (reads_logs_ && row_["model"].is_string() && row_["model"].truthy())
    conversation_.logged_models.push_back(row_["model"].text());
  std::vector<Message>& messages = conversation_.messages;
  const auto last_answer = std::ranges::find(messages.rbegin(), messages.rend(), Role::kAssistant, &Message::role);
  if (last_answer != messages.rend() && was_cut(row_, rules_version_)) last_answer->cut = true;
  return std::move(conversation_);
}

}  // namespace draftsmith
