#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace draftsmith {

bool is_valid_utf8(std::string_view text);
inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }
// Returns a text that is longer than `max_bytes` as "..." and the whole characters at its end.
std::string end_of(std::string_view text, size_t max_bytes);

// Everything below requires valid UTF-8.

struct Character {
  char32_t code;
  size_t bytes;
};

// `text` must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);
size_t count_characters(std::string_view text);
void append_character(std::string& text, char32_t code);

// Tests Unicode's White_Space property.
bool is_white_space(char32_t code);
// Matches Python's str.isspace, which also accepts four control characters.
bool is_python_space(char32_t code);
bool is_numeral(char32_t code);
// Returns whether `\w` matches the character.
bool is_word_character(char32_t code);

template <typename Predicate>
std::string_view strip_start(std::string_view text, Predicate strips) {
  while (!text.empty() && strips(first_character(text).code)) text.remove_prefix(first_character(text).bytes);
  return text;
}

template <typename Predicate>
std::string_view strip_end(std::string_view text, Predicate strips) {
  while (!text.empty() && strips(last_character(text).code)) text.remove_suffix(last_character(text).bytes);
  return text;
}

inline std::string_view trim(std::string_view text) {
  return strip_end(strip_start(text, is_python_space), is_python_space);
}

// Returns the start of a user's text in backquotes, for use in a message.
std::string excerpt(std::string_view text);

std::string to_nfc(std::string_view text);

}  // namespace draftsmith
