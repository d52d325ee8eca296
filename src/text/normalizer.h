#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace draftsmith {

// The `normalizer` part of tokenizer.json: rewrites each stretch of text between added tokens.
class Normalizer {
 public:
  explicit Normalizer(const jinja::Value& description);

  // `starts_stretch` is false for text that continues earlier text, which then has the prefix of `Prepend` already.
  std::string apply(std::string_view text, bool starts_stretch) const;

 private:
  struct Step {
    enum class Kind : uint8_t { kNfc, kPrepend, kReplace };

    Kind kind;
    std::string content;
    std::string pattern;
  };

  void add_steps(const jinja::Value& description);

  std::vector<Step> steps_;
};

// `pattern` must not be empty.
std::string replace_all(std::string_view text, std::string_view pattern, std::string_view content);

}  // namespace draftsmith
