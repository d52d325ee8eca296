#include "text/chat_template.h"

#include <algorithm>

#include "core/error.h"
#include "io/digest.h"
#include "io/saved_text.h"
#include "text/jinja/json.h"
#include "text/jinja/render.h"
#include "text/model_files.h"
#include "text/unicode.h"

namespace draftsmith {

struct TemplateSource {
  std::string origin;
  std::string text;
};

namespace {

using jinja::Value;

constexpr std::string_view kOverrideRemedy = "give another template with --chat-template FILE";

// As in transformers, a template named `tool_use` renders the conversations that have tools.
struct Sources {
  std::optional<TemplateSource> plain;
  std::optional<TemplateSource> with_tools;
};

TemplateSource read_jinja_file(const std::filesystem::path& file) { return {file.string(), read_saved_text(file)}; }

Sources read_json_sources(const std::filesystem::path& file) {
  const Value templates = read_optional_json_object(file)["chat_template"];
  const auto named = [&](std::string_view name) -> std::optional<TemplateSource> {
    Value text = templates.is_string() && name == "default" ? templates : templates[name];
    if (templates.is_list()) {
      for (const Value& entry : templates.items()) {
        if (entry["name"].is_string() && entry["name"].text() == name) text = entry["template"];
      }
    }
    if (!text.is_string()) return std::nullopt;
    return TemplateSource{file.string() + " (chat_template)", text.text()};
  };
  return {named("default"), named("tool_use")};
}

Sources find_sources(const std::filesystem::path& folder, const std::filesystem::path& override_file) {
  Sources sources;
  if (override_file.extension() == ".json") {
    read_json_object(override_file);
    sources = read_json_sources(override_file);
  } else if (!override_file.empty()) {
    sources.plain = read_jinja_file(override_file);
  } else if (std::filesystem::exists(folder / "chat_template.jinja")) {
    sources.plain = read_jinja_file(folder / "chat_template.jinja");
    const std::filesystem::path for_tools = folder / "additional_chat_templates" / "tool_use.jinja";
    if (std::filesystem::exists(for_tools)) sources.with_tools = read_jinja_file(for_tools);
  } else {
    sources = read_json_sources(folder / "tokenizer_config.json");
    if (!sources.plain) sources = read_json_sources(folder / "chat_template.json");
  }
  if (!sources.plain) {
    throw UserError((override_file.empty() ? folder : override_file).string(), "has no default chat template",
                    "choose the model's chat or instruct version, or give a template with --chat-template FILE");
  }
  return sources;
}

[[noreturn]] void refuse(const TemplateSource& source, const jinja::TemplateError& error) {
  throw UserError(source.origin + ", line " + std::to_string(error.line), error.what(), kOverrideRemedy);
}

jinja::Dict::value_type parse_argument(const std::string& argument) {
  const std::string where = "--template-arg " + argument;
  constexpr std::string_view kRemedy =
      "write KEY=VALUE with a word or JSON, as in reasoning_effort=low or enable_thinking=false";
  const size_t equals = argument.find('=');
  if (equals == 0 || equals == std::string::npos) throw UserError(where, "is not KEY=VALUE", kRemedy);
  const std::string key = argument.substr(0, equals);
  if (key == "messages" || key == "tools" || key == "add_generation_prompt") {
    throw UserError(where, excerpt(key) + " comes from the data", "leave this argument out");
  }
  const std::string text = argument.substr(equals + 1);
  // People also write these three as Python does.
  std::string word = text;
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  if (word == "true" || word == "false") return {key, Value::boolean(word == "true")};
  if (text == "None") return {key, Value::none()};
  try {
    return {key, jinja::parse_json(text)};
  } catch (const jinja::JsonError& error) {
    // As text, "no" and "off" would switch thinking on.
    if (key == "enable_thinking")
      throw UserError(where, "is neither true nor false", "write enable_thinking=true or enable_thinking=false");
    // A bare word is text, unless it starts as JSON that has gone wrong.
    if (!text.empty() && text.find_first_of("{[\"'") != 0 && is_valid_utf8(text)) return {key, Value::string(text)};
    throw UserError(where, std::string("the value is not JSON: ") + error.what(), kRemedy);
  }
}

}  // namespace

struct ChatTemplate::Parts {
  struct Compiled {
    explicit Compiled(TemplateSource from) : source(std::move(from)) {
      try {
        program = jinja::parse(source.text);
      } catch (const jinja::TemplateError& error) {
        refuse(source, error);
      }
    }

    TemplateSource source;
    jinja::Program program;
  };

  Compiled plain;
  std::optional<Compiled> with_tools;
  Value variables;
  // All rows use one date, or else a prompt and its answer could be rendered on different days.
  std::time_t now = std::time(nullptr);
};

jinja::Dict parse_template_arguments(const std::vector<std::string>& arguments) {
  jinja::Dict variables;
  for (const std::string& argument : arguments) variables.push_back(parse_argument(argument));
  return variables;
}

ChatTemplate ChatTemplate::load(const std::filesystem::path& model_folder, const std::filesystem::path& override_file,
                                const std::vector<std::string>& arguments) {
  jinja::Dict variables = read_special_tokens(model_folder);
  std::erase_if(variables, [](const auto& entry) { return entry.second.is_list(); });
  variables.emplace_back("documents", Value::none());
  std::ranges::move(parse_template_arguments(arguments), std::back_inserter(variables));

  const Sources sources = find_sources(model_folder, override_file);
  ChatTemplate result;
  result.parts_ =
      std::make_shared<const Parts>(Parts::Compiled(*sources.plain), std::optional<Parts::Compiled>(sources.with_tools),
                                    Value::dict(std::move(variables)));
  return result;
}

std::string ChatTemplate::render(const ChatRequest& request) const {
  jinja::Dict variables = parts_->variables.entries();
  variables.insert(variables.end(), request.variables.begin(), request.variables.end());
  variables.emplace_back("messages", request.messages);
  variables.emplace_back("tools", request.tools);
  variables.emplace_back("add_generation_prompt", Value::boolean(request.add_generation_prompt));
  if (request.thinking) variables.emplace_back("enable_thinking", Value::boolean(*request.thinking));
  const Parts::Compiled& chosen =
      parts_->with_tools && !request.tools.is_missing() ? *parts_->with_tools : parts_->plain;
  try {
    return jinja::render(chosen.program, variables, {.now = parts_->now});
  } catch (const jinja::TemplateError& error) {
    if (error.cause == jinja::TemplateError::Cause::kUnsupported) refuse(chosen.source, error);
    throw;
  }
}

const std::string& ChatTemplate::origin() const { return parts_->plain.source.origin; }

const std::string& ChatTemplate::source() const { return parts_->plain.source.text; }

const Value& ChatTemplate::variable(std::string_view name) const { return parts_->variables[name]; }

std::string ChatTemplate::fingerprint() const {
  return digest(parts_->plain.source.text) + digest(to_json(parts_->variables, {.sort_keys = true})) +
         (parts_->with_tools ? digest(parts_->with_tools->source.text) : "");
}

bool ChatTemplate::reads(std::string_view name) const {
  return parts_->plain.program.variables.contains(name) ||
         (parts_->with_tools && parts_->with_tools->program.variables.contains(name));
}

bool ChatTemplate::mentions(std::string_view text) const {
  const auto in = [&](const Parts::Compiled& compiled) {
    return compiled.source.text.find(text) != std::string::npos ||
           std::ranges::any_of(compiled.program.variables, [&](const auto& used) {
             return to_text(variable(used.first)).find(text) != std::string::npos;
           });
  };
  return in(parts_->plain) || (parts_->with_tools && in(*parts_->with_tools));
}

}  // namespace draftsmith
