#include "core/shell.h"

#include <algorithm>
#include <cctype>
#include <format>

#include "core/log.h"

namespace draftsmith {

std::string shell_quoted(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./:+@,").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  // Control characters are escaped when they are printed, so they must be spelled in a way that the shell undoes.
  const bool has_controls = printable(text) != text;
  std::string quoted = has_controls ? "$'" : "'";
  for (const char c : text) {
    if (has_controls && !is_plain(c)) {
      quoted += std::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
    }
  }
  return quoted + "'";
}

}  // namespace draftsmith
