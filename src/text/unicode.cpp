#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <vector>

#include "core/error.h"

namespace draftsmith {
namespace {

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
const utf8proc_uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

}  // namespace

bool is_valid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t code = 0;
    const auto bytes = is_ascii(text[at]) ? 1 : utf8proc_iterate(bytes_of(text) + at, text.size() - at, &code);
    if (bytes < 0) return false;
    at += bytes;
  }
  return true;
}

Character first_character(std::string_view text) {
  if (is_ascii(text[0])) return {static_cast<char32_t>(text[0]), 1};
  utf8proc_int32_t code = 0;
  const auto bytes = utf8proc_iterate(bytes_of(text), text.size(), &code);
  DS_CHECK(bytes > 0);
  return {static_cast<char32_t>(code), static_cast<size_t>(bytes)};
}

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

std::string end_of(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return std::string(text);
  return "..." + std::string(std::find_if_not(text.end() - max_bytes, text.end(), is_continuation), text.end());
}

size_t count_characters(std::string_view text) { return text.size() - std::ranges::count_if(text, is_continuation); }

void append_character(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

bool is_white_space(char32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_python_space(char32_t code) { return (code >= 0x1C && code <= 0x1F) || is_white_space(code); }

bool is_numeral(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

bool is_word_character(char32_t code) {
  const auto category = utf8proc_category(code);
  const bool is_joiner = code == 0x200C || code == 0x200D;
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         is_joiner;
}

std::string excerpt(std::string_view text) {
  size_t end = std::min<size_t>(text.size(), 160);
  while (end > 0 && end < text.size() && is_continuation(text[end])) --end;
  return "`" + std::string(text.substr(0, end)) + (end < text.size() ? "...`" : "`");
}

namespace {

// utf8proc_map() orders combining marks in quadratic time, so they are sorted here, between its two other steps.
void append_composed(std::string& out, std::string_view text) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  std::vector<utf8proc_int32_t> codes;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    std::array<utf8proc_int32_t, 8> parts{};
    const auto count =
        utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), kOptions, nullptr);
    DS_CHECK(count >= 0 && count <= std::ssize(parts));
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(bytes);
  }
  const auto combining_class = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto next_starter = std::ranges::find(marks, codes.end(), 0, combining_class);
    if (next_starter - marks > 1) std::ranges::stable_sort(marks, next_starter, {}, combining_class);
    marks = next_starter == codes.end() ? next_starter : next_starter + 1;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions));
  for (const utf8proc_int32_t code : codes) append_character(out, static_cast<char32_t>(code));
}

}  // namespace

std::string to_nfc(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  // Nothing combines across the start of an ASCII character, so only the runs between them need the library.
  while (!text.empty()) {
    const auto first_other = std::ranges::find_if_not(text, is_ascii);
    if (first_other == text.end()) return result.append(text);
    const size_t start = std::max<ptrdiff_t>(first_other - text.begin() - 1, 0);
    const size_t end = std::find_if(first_other, text.end(), is_ascii) - text.begin();
    result.append(text.substr(0, start));
    append_composed(result, text.substr(start, end - start));
    text.remove_prefix(end);
  }
  return result;
}

}  // namespace draftsmith
