#pragma once

#include <string>

namespace draftsmith {

// Quotes `text` as one shell word.
std::string shell_quoted(const std::string& text);
// Quotes a path or a name as one shell word that no program can mistake for a flag.
inline std::string shell_word(const std::string& text) {
  return shell_quoted(text.starts_with('-') ? "./" + text : text);
}

}  // namespace draftsmith
