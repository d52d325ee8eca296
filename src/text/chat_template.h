#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace draftsmith {

struct ChatRequest {
  jinja::Value messages;
  jinja::Value tools = jinja::Value::none();
  bool add_generation_prompt = false;
  // If given, this sets `enable_thinking` and overrides any template argument of that name.
  std::optional<bool> thinking;
  // These override the template arguments.
  jinja::Dict variables;
};

// Each argument is KEY=VALUE. A malformed one is a UserError.
jinja::Dict parse_template_arguments(const std::vector<std::string>& arguments);

// A model's chat template, rendered as transformers does. It is immutable, cheap to copy and safe to share between
// threads.
class ChatTemplate {
 public:
  // An empty `override_file` takes the model's own template. Each of `arguments` is KEY=VALUE.
  static ChatTemplate load(const std::filesystem::path& model_folder, const std::filesystem::path& override_file,
                           const std::vector<std::string>& arguments);

  // Throws jinja::TemplateError where the template refuses this conversation or passes a limit,
  // and UserError where it needs a part of Jinja that we lack.
  std::string render(const ChatRequest& request) const;

  // Returns the file that the template came from.
  const std::string& origin() const;
  const std::string& source() const;
  // Returns a special token such as `eos_token`, or a template argument. The value is undefined if there is none.
  const jinja::Value& variable(std::string_view name) const;
  // Returns whether the template's source, or a variable that it names, contains this text.
  bool mentions(std::string_view text) const;
  // Returns whether the template uses a variable of this name.
  bool reads(std::string_view name) const;
  // Hashes the template's source and variables, but not today's date.
  std::string fingerprint() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace draftsmith
