#include "data/conversation.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "core/error.h"
#include "data/tool_calls.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace draftsmith {
namespace {

using jinja::Value;
using Names = std::initializer_list<std::string_view>;

constexpr std::array<std::string_view, 4> kRoleNames = {"system", "user", "assistant", "tool"};

std::string lower_case(std::string text) {
  for (char& byte : text) byte = byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
  return text;
}

// The first of these fields that is filled, else the first that is there, if empty.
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

bool is_switched_off(const Value& turn) {
  return std::ranges::any_of(Names{"loss", "loss_mask", "weight", "train"}, [&](std::string_view name) {
    if (!turn[name].is_string()) return !turn[name].is_missing() && !turn[name].truthy();
    const std::string word = lower_case(turn[name].text());
    return word == "0" || word == "0.0" || word == "false";
  });
}

bool was_cut(const Value& object) { return to_text(object["finish_reason"]) == "length"; }

class RowParser {
 public:
  RowParser(const RoleNames& roles, Remarks& remarks) : roles_(roles), remarks_(remarks) {}

  Conversation parse(const Value& row) {
    conversation_.tools = read_tools(field(row, {"tools", "functions"}));
    const Value turns = field(row, {"messages", "conversations", "conversation"});
    if (!turns.is_missing()) {
      add_turns(turns);
    } else if (!row["instruction"].is_missing()) {
      add_alpaca(row);
    } else if (!row["prompt"].is_missing()) {
      add_prompt_and_completion(row);
    } else {
      std::string keys;
      for (const auto& [key, value] : row.entries()) keys += (keys.empty() ? "" : ", ") + key;
      throw SkipRow("unknown_form",
                    "expected `messages`, `conversations`, `instruction`, `prompt`, `text` or "
                    "`input_ids`; found " +
                        excerpt(keys));
    }
    refuse_media_fields(row);
    add_system_column(text_of(field(row, {"system", "system_prompt"}), "system"));
    std::vector<Message>& messages = conversation_.messages;
    const auto last_answer = std::ranges::find(messages.rbegin(), messages.rend(), Role::kAssistant, &Message::role);
    if (last_answer != messages.rend() && was_cut(row)) last_answer->cut = true;
    return std::move(conversation_);
  }

 private:
  Message& add(Role role, const Value& content) {
    Message& message = conversation_.messages.emplace_back(role);
    read_content(content, message);
    return message;
  }

  void add_pair(const Value& question, const Value& answer) {
    add(Role::kUser, question);
    if (!answer.is_missing()) separate_reasoning(add(Role::kAssistant, answer));
  }

  void add_turns(const Value& given) {
    const Value turns = unpack_json(given, "messages", "bad_message");
    if (turns.is_missing()) return;
    if (!turns.is_list()) throw SkipRow("bad_message", "the messages are " + turns.type_name() + ", not a list");
    for (const Value& turn : turns.items()) add_turn(unpack_json(turn, "a message", "bad_message"));
  }

  void add_turn(const Value& turn) {
    const Value speaker = field(turn, {"role", "from"});
    if (!speaker.is_string()) throw SkipRow("bad_message", "a message has no `role` or `from`");
    const Role role = roles_.find(speaker.text());
    const std::string name = lower_case(speaker.text());
    if (name == "developer") remarks_.emplace_back("have a `developer` message, read as `system`");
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
    const Value calls = content_is_call ? content : field(turn, {"tool_calls", "function_call"});
    message.tool_calls = read_tool_calls(calls, conversation_.tools);
    message.train = !is_switched_off(turn);
    message.cut = was_cut(turn);
  }

  void add_alpaca(const Value& row) {
    const Value history = unpack_json(row["history"], "history", "bad_message");
    const auto is_pair = [](const Value& pair) { return pair.is_list() && pair.items().size() == 2; };
    if (history.truthy()) {
      if (!history.is_list() || !std::ranges::all_of(history.items(), is_pair)) {
        throw SkipRow("bad_message", "`history` is not a list of [question, answer] pairs");
      }
      for (const Value& pair : history.items()) add_pair(pair.items()[0], pair.items()[1]);
    }
    std::string question = text_of(row["instruction"], "instruction");
    const std::string input = text_of(field(row, {"input", "context"}), "input");
    question += (question.empty() || input.empty() ? "" : "\n") + input;
    add_pair(Value::string(std::move(question)), field(row, {"output", "response"}));
  }

  void add_prompt_and_completion(const Value& row) {
    const Value completion = field(row, {"completion", "response"});
    const Value prompt = as_turns(row["prompt"]);
    if (prompt.is_list()) {
      add_turns(prompt);
    } else {
      add(Role::kUser, prompt);
      remarks_.emplace_back("are a prompt and a completion, read as a user turn and an assistant turn");
    }
    for (Message& message : conversation_.messages) message.train = false;
    if (const Value answer = as_turns(completion); answer.is_list()) {
      add_turns(answer);
    } else if (!answer.is_missing()) {
      separate_reasoning(add(Role::kAssistant, answer));
    }
  }

  // Here a string is text, unless it is a whole list of messages in JSON.
  static Value as_turns(const Value& value) {
    if (!value.is_string() || !value.text().starts_with("[{")) return value;
    try {
      const Value turns = jinja::parse_json(value.text());
      const auto is_turn = [](const Value& turn) { return turn["role"].is_string() && turn["content"].is_defined(); };
      return std::ranges::all_of(turns.items(), is_turn) ? turns : value;
    } catch (const jinja::JsonError&) {
      return value;
    }
  }

  void add_system_column(std::string text) {
    std::vector<Message>& messages = conversation_.messages;
    if (text.empty() || messages.empty()) return;
    if (messages[0].role != Role::kSystem) {
      messages.insert(messages.begin(), {.role = Role::kSystem, .content = std::move(text)});
    } else if (messages[0].content != text) {
      remarks_.emplace_back("have both a system turn and a `system` field; the turn was used");
    }
  }

  const RoleNames& roles_;
  Remarks& remarks_;
  Conversation conversation_;
};

}  // namespace

std::string_view name_of(Role role) { return kRoleNames.at(static_cast<size_t>(role)); }

RoleNames::RoleNames(const std::vector<std::string>& extra)
    : roles_({{"system", Role::kSystem},
              {"developer", Role::kSystem},
              {"user", Role::kUser},
              {"human", Role::kUser},
              {"assistant", Role::kAssistant},
              {"gpt", Role::kAssistant},
              {"chatgpt", Role::kAssistant},
              {"model", Role::kAssistant},
              {"function_call", Role::kAssistant},
              {"tool", Role::kTool},
              {"observation", Role::kTool},
              {"function", Role::kTool},
              {"ipython", Role::kTool}}) {
  for (const std::string& mapping : extra) {
    const size_t equals = mapping.rfind('=');
    const size_t role = std::ranges::find(kRoleNames, mapping.substr(equals + 1)) - kRoleNames.begin();
    if (equals == std::string::npos || role == kRoleNames.size()) {
      throw UserError("--map-role " + mapping, "is not NAME=ROLE", "ROLE is system, user, assistant or tool");
    }
    roles_[lower_case(mapping.substr(0, equals))] = static_cast<Role>(role);
  }
}

Role RoleNames::find(const std::string& name) const {
  const auto found = roles_.find(lower_case(std::string(trim(name))));
  if (found != roles_.end()) return found->second;
  throw SkipRow("unknown_role",
                "the role " + excerpt(name) + " is not known; say what it is with --map-role NAME=ROLE");
}

bool is_conversation(const Value& row) {
  return !field(row, {"messages", "conversations", "conversation", "instruction", "prompt"}).is_missing();
}

Conversation read_conversation(const Value& row, const RoleNames& roles, Remarks& remarks) {
  return RowParser(roles, remarks).parse(row);
}

Value unpack_json(const Value& field, std::string_view name, const std::string& cause) {
  if (!field.is_string()) return field;
  if (trim(field.text()).empty()) return Value::none();
  try {
    return jinja::parse_json(field.text());
  } catch (const jinja::JsonError& error) {
    throw SkipRow(cause, excerpt(name) + " is a string but not JSON (" + error.what() + "): " + excerpt(field.text()));
  }
}

}  // namespace draftsmith
