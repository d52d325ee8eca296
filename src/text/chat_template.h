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
  // Sets `enable_thinking`, over any argument of that name.
  std::optional<bool> thinking;
};

// Each is KEY=JSON; a bad one is a UserError.
jinja::Dict parse_template_arguments(const std::vector<std::string>& arguments);

// A model's chat template, rendered as transformers does. Immutable, cheap to copy and safe to share between threads.
class ChatTemplate {
 public:
  // An empty `override_file` takes the model's own template. Each of `arguments` is KEY=JSON.
  static ChatTemplate load(const std::filesystem::path& model_folder, const std::filesystem::path& override_file,
                           const std::vector<std::string>& arguments);

  // Throws jinja::TemplateError where the template refuses this conversation or passes a limit,
  // and UserError where it needs a part of Jinja that we lack.
  std::string render(const ChatRequest& request) const;

  // The file that the template came from.
  const std::string& origin() const;
  // A special token such as `eos_token`, or an argument. Undefined where there is none.
  const jinja::Value& variable(std::string_view name) const;
  // Whether the template's source, or a variable that it names, holds this text.
  bool mentions(std::string_view text) const;
  // Of its source and its variables, but not of today's date.
  std::string fingerprint() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace draftsmith
