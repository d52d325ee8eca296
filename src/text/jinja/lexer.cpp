#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "text/unicode.h"

namespace draftsmith::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_name_part(char byte) {
  return is_digit(byte) || byte == '_' || (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
}

// Jinja reads every kind of line end as \n, and drops the last one.
std::string unify_line_ends(std::string_view source) {
  std::string result;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") result += source[at] == '\r' ? '\n' : source[at];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    try {
      while (!rest_.empty()) read_text_and_tag();
    } catch (TemplateError& error) {
      error.line = line_;
      throw;
    }
    emit(Token::Kind::kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  bool accept(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_space() { take(rest_.size() - strip_start(rest_, is_python_space).size()); }

  void emit(Token::Kind kind, std::string_view spelling, Value value = {}) {
    tokens_.push_back({kind, line_, std::string(spelling), std::move(value)});
  }

  void read_text_and_tag() {
    size_t start = rest_.find('{');
    while (start != kNotFound && peek(start + 1) != '{' && peek(start + 1) != '%' && peek(start + 1) != '#') {
      start = rest_.find('{', start + 1);
    }
    const bool starts_line = at_line_start_;
    std::string_view text = take(start);
    const char opener = peek(1);
    take(2);
    if (accept("-")) {
      text = strip_end(text, is_python_space);
    } else if (!accept("+") && (opener == '%' || opener == '#')) {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && trim(text.substr(last_line)).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(Token::Kind::kText, "text", Value::string(std::string(text)));
    if (opener == '#') skip_comment();
    if (opener == '{' || opener == '%') read_tag(opener == '%');
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNotFound) reject("a comment is not closed");
    const std::string_view comment = take(end + 2);
    if (comment.ends_with("-#}")) {
      skip_space();
    } else if (!comment.ends_with("+#}")) {
      accept("\n");
    }
  }

  bool accept_close(bool statement) {
    if (accept(statement ? "-%}" : "-}}")) {
      skip_space();
    } else if (statement && accept("%}")) {
      accept("\n");
    } else {
      return accept(statement ? "+%}" : "}}");
    }
    return true;
  }

  void read_tag(bool statement) {
    emit(statement ? Token::Kind::kTagStart : Token::Kind::kPrintStart, statement ? "{%" : "{{");
    int open_braces = 0;
    for (skip_space(); !rest_.empty(); skip_space()) {
      const int line = line_;
      if (open_braces == 0 && accept_close(statement)) {
        tokens_.push_back({Token::Kind::kClose, line, statement ? "%}" : "}}"});
        return;
      }
      if (is_digit(peek())) {
        read_number();
      } else if (is_name_part(peek())) {
        emit(Token::Kind::kName, take(std::ranges::find_if_not(rest_, is_name_part) - rest_.begin()));
      } else if (peek() == '"' || peek() == '\'') {
        read_string();
      } else {
        open_braces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
        read_symbol();
      }
    }
    reject("a tag is not closed");
  }

  void read_symbol() {
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return emit(Token::Kind::kSymbol, pair);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek()) == kNotFound) {
      reject("unexpected " + excerpt(rest_.substr(0, first_character(rest_).bytes)));
    }
    emit(Token::Kind::kSymbol, take(1));
  }

  void read_number() {
    const auto after_digits = [&](size_t at) {
      while (is_digit(peek(at))) ++at;
      return at;
    };
    const size_t whole = after_digits(0);
    size_t end = whole;
    // In `pair.0.1` both numbers are indices.
    if (tokens_.back().spelling != ".") {
      if (peek(end) == '.' && is_digit(peek(end + 1))) end = after_digits(end + 1);
      const size_t exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
      if ((peek(end) == 'e' || peek(end) == 'E') && is_digit(peek(exponent))) end = after_digits(exponent);
    }
    const std::string_view digits = take(end);
    const auto parse = [&](auto number) {
      if (std::from_chars(digits.begin(), digits.end(), number).ec != std::errc()) {
        unsupported("the number " + excerpt(digits));
      }
      return number;
    };
    emit(Token::Kind::kLiteral, digits, end == whole ? Value::integer(parse(int64_t{})) : Value::real(parse(0.0)));
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) reject("a string is not closed");
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    emit(Token::Kind::kLiteral, "a string", Value::string(std::move(text)));
  }

  void read_escape(std::string& text) {
    const char letter = peek();
    const bool octal = letter >= '0' && letter <= '7';
    if (const size_t simple = std::string_view("\\'\"abfnrtv").find(letter); simple != kNotFound) {
      text += "\\'\"\a\b\f\n\r\t\v"[simple];
      take(1);
    } else if (octal || letter == 'x' || letter == 'u' || letter == 'U') {
      if (!octal) take(1);
      const size_t width = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      const std::string_view digits = rest_.substr(0, width);
      uint32_t code = 0;
      const size_t used = std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr - digits.begin();
      if ((!octal && used != width) || code > 0x10FFFF) reject("a string has a broken escape");
      if (code >= 0xD800 && code < 0xE000) unsupported("a surrogate in a string");
      append_character(text, code);
      take(used);
    } else if (letter == 'N' || static_cast<unsigned char>(letter) >= 0x80) {
      unsupported("this escape in a string");
    } else if (!accept("\n")) {
      text += '\\';
    }
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(unify_line_ends(source)).run(); }

}  // namespace draftsmith::jinja
