#include <algorithm>
#include <initializer_list>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"
#include "text/unicode.h"

namespace draftsmith::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr size_t kMaxSourceBytes = 1U << 20U;
constexpr int kMaxNesting = 100;
constexpr int kMaxTreeHeight = 250;

bool is_one_of(std::string_view word, Words words) { return std::ranges::find(words, word) != words.end(); }

void check_nesting(int depth, int limit) {
  if (depth > limit) throw TemplateError(TemplateError::Cause::kLimit, "the template nests too deeply");
}

void adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  check_nesting(parent.height, kMaxTreeHeight);
  parent.children.push_back(std::move(child));
}

// Recursive descent, one function for each level of Jinja's precedence.
class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokenize(source)) { variables_["loop"] = kLoopVariable; }

  Program run() {
    try {
      Node body = statements({});
      return {std::move(body), std::move(variables_)};
    } catch (TemplateError& error) {
      error.line = peek().line;
      throw;
    }
  }

 private:
  // What encloses the statement being read.
  struct Surroundings {
    bool top_level = true;
    bool in_loop = false;
  };

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& next() { return tokens_[std::min(at_++, tokens_.size() - 1)]; }
  bool at(Words words, size_t ahead = 0) const { return is_one_of(peek(ahead).spelling, words); }
  bool accept(std::string_view word) { return at({word}) && next().line > 0; }

  [[noreturn]] void fail(std::string_view wanted) const {
    reject("expected " + std::string(wanted) + ", found " + excerpt(peek().spelling));
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail(excerpt(word));
  }

  std::string name() {
    if (peek().kind != Token::Kind::kName) fail("a name");
    return next().spelling;
  }

  template <typename... Children>
  Node make(Kind kind, std::string node_name, Children... children) const {
    Node node{.kind = kind, .line = tokens_[std::clamp<size_t>(at_, 1, tokens_.size()) - 1].line};
    node.name = std::move(node_name);
    (adopt(node, std::move(children)), ...);
    return node;
  }

  Node literal(Value value) const {
    Node node = make(Kind::kLiteral, "");
    node.value = std::move(value);
    return node;
  }

  Node variable(Kind kind) {
    Node node = make(kind, name());
    node.variable = variables_.try_emplace(node.name, variables_.size()).first->second;
    return node;
  }

  Node nested(Node (Parser::*rule)()) {
    check_nesting(++nesting_, kMaxNesting);
    Node node = (this->*rule)();
    --nesting_;
    return node;
  }

  // Reads up to a tag named in `closers`, and stops at that name.
  Node statements(Words closers) {
    Node body = make(Kind::kBody, "");
    while (peek().kind != Token::Kind::kEnd) {
      const Token& token = next();
      if (token.kind == Token::Kind::kText) {
        adopt(body, make(Kind::kPrint, "", literal(token.value)));
      } else if (token.kind == Token::Kind::kPrintStart) {
        adopt(body, make(Kind::kPrint, "", tuple(&Parser::expression)));
        expect("}}");
      } else if (at(closers)) {
        return body;
      } else {
        adopt(body, nested(&Parser::statement));
        expect("%}");
      }
    }
    if (closers.size() > 0) fail(excerpt(*closers.begin()));
    return body;
  }

  Node block(Words closers, Surroundings inside) {
    expect("%}");
    const Surroundings outside = std::exchange(surroundings_, inside);
    Node body = statements(closers);
    surroundings_ = outside;
    return body;
  }

  Node capture(std::string_view closer) {
    Node body = block({closer}, {.top_level = false});
    expect(closer);
    return make(Kind::kCapture, "", std::move(body));
  }

  Node statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) return set_statement();
    if (accept("macro")) return macro_statement();
    if (accept("generation")) return make(Kind::kPrint, "", capture("endgeneration"));
    if (surroundings_.in_loop && accept("break")) return make(Kind::kBreak, "");
    if (surroundings_.in_loop && accept("continue")) return make(Kind::kContinue, "");
    unsupported("the tag " + excerpt(peek().spelling) + " here");
  }

  Node if_statement() {
    Node node = make(Kind::kIf, "");
    do {
      adopt(node, tuple(&Parser::disjunction));
      adopt(node, block({"endif", "elif", "else"}, surroundings_));
    } while (accept("elif"));
    if (accept("else")) {
      adopt(node, literal(Value::boolean(true)));
      adopt(node, block({"endif"}, surroundings_));
    }
    expect("endif");
    return node;
  }

  Node for_statement() {
    Node node = make(Kind::kFor, "", tuple(&Parser::target));
    expect("in");
    adopt(node, tuple(&Parser::disjunction));
    adopt(node, accept("if") ? expression() : literal({}));
    if (at({"recursive"})) unsupported("a recursive loop");
    const int looks_before = looks_ahead_;
    adopt(node, block({"endfor", "else"}, {.top_level = false, .in_loop = true}));
    node.reads_ahead = looks_ahead_ > looks_before;
    adopt(node, accept("else") ? block({"endfor"}, {.top_level = false}) : make(Kind::kBody, ""));
    expect("endfor");
    return node;
  }

  Node set_statement() {
    Node node = make(Kind::kSet, "", tuple(&Parser::target));
    adopt(node, accept("=") ? tuple(&Parser::expression) : capture("endset"));
    return node;
  }

  Node macro_statement() {
    if (!surroundings_.top_level) unsupported("a macro inside a loop, macro or block");
    Node node = variable(Kind::kMacro);
    std::vector<Node> parameters;
    expect("(");
    comma_separated(")", [&] {
      Node& parameter = parameters.emplace_back(variable(Kind::kNamed));
      adopt(parameter, accept("=") ? expression() : literal({}));
    });
    adopt(node, capture("endmacro"));
    for (Node& parameter : parameters) adopt(node, std::move(parameter));
    return node;
  }

  Node target() {
    if (!accept("(")) {
      Node node = variable(Kind::kName);
      return accept(".") ? make(Kind::kAttribute, name(), std::move(node)) : node;
    }
    Node node = tuple(&Parser::target);
    expect(")");
    return node;
  }

  template <typename ReadOne>
  void comma_separated(std::string_view closer, const ReadOne& read_one) {
    while (!accept(closer)) {
      read_one();
      if (!at({closer})) expect(",");
    }
  }

  // Parses one element, or a tuple of several with commas between them.
  Node tuple(Node (Parser::*element)()) {
    Node first = nested(element);
    if (!at({","})) return first;
    Node node = make(Kind::kTuple, "", std::move(first));
    while (accept(",") && !at({")", "}}", "%}"})) adopt(node, nested(element));
    return node;
  }

  Node expression() {
    Node node = nested(&Parser::disjunction);
    while (accept("if")) {
      node = make(Kind::kChoice, "", std::move(node), disjunction());
      adopt(node, accept("else") ? nested(&Parser::expression) : literal({}));
    }
    return node;
  }

  Node chain(Kind kind, Words operators, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (at(operators)) {
      node = make(kind, next().spelling, std::move(node));
      adopt(node, (this->*operand)());
    }
    return node;
  }

  Node disjunction() { return chain(Kind::kOr, {"or"}, &Parser::conjunction); }
  Node conjunction() { return chain(Kind::kAnd, {"and"}, &Parser::negation); }
  Node negation() { return accept("not") ? make(Kind::kNot, "", nested(&Parser::negation)) : comparison(); }

  Node comparison() {
    const auto at_operator = [&] { return at({"==", "!=", "<", "<=", ">", ">=", "in"}, at({"not"}) ? 1 : 0); };
    Node node = sum();
    if (at_operator()) node = make(Kind::kCompare, "", std::move(node));
    while (at_operator()) {
      const bool negated = accept("not");
      if (negated) expect("in");
      const std::string relation = negated ? "not in" : next().spelling;
      adopt(node, make(Kind::kNamed, relation, sum()));
    }
    return node;
  }

  Node sum() { return chain(Kind::kBinary, {"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain(Kind::kBinary, {"~"}, &Parser::product); }
  Node product() { return chain(Kind::kBinary, {"*", "/", "//", "%", "**"}, &Parser::filtered); }

  Node filtered() {
    Node node = signed_operand();
    while (at({"|", "is"})) {
      if (accept("|")) {
        node = make(Kind::kFilter, name(), std::move(node));
        if (accept("(")) arguments(node);
      } else {
        node = test(std::move(node));
      }
    }
    return node;
  }

  Node test(Node input) {
    expect("is");
    const bool negated = accept("not");
    Node node = make(Kind::kTest, name(), std::move(input));
    const bool bare_argument = peek().kind == Token::Kind::kName || peek().kind == Token::Kind::kLiteral;
    if (accept("(")) {
      arguments(node);
    } else if ((bare_argument && !at({"else", "or", "and"})) || at({"[", "{"})) {
      adopt(node, postfix(primary()));
    }
    return negated ? make(Kind::kNot, "", std::move(node)) : node;
  }

  Node signed_operand() {
    if (!at({"-", "+"})) return postfix(primary());
    const std::string sign = next().spelling;
    return make(Kind::kSign, sign, nested(&Parser::signed_operand));
  }

  void arguments(Node& call) {
    comma_separated(")", [&] {
      if (at({"*", "**"})) {
        const std::string stars = next().spelling;
        return adopt(call, make(Kind::kUnpacked, stars, expression()));
      }
      if (!at({"="}, 1)) return adopt(call, expression());
      const std::string keyword = name();
      expect("=");
      adopt(call, make(Kind::kNamed, keyword, expression()));
    });
  }

  Node postfix(Node node) {
    while (at({".", "[", "("})) {
      if (accept("[")) {
        node = subscript(std::move(node));
      } else if (accept("(")) {
        node = make(Kind::kCall, "", std::move(node));
        arguments(node);
      } else if (accept(".") && peek().value.is_integral()) {
        node = make(Kind::kIndex, "", std::move(node), literal(next().value));
      } else {
        if (node.name == "loop" && at({"last", "length", "nextitem", "revindex", "revindex0"})) ++looks_ahead_;
        node = make(Kind::kAttribute, name(), std::move(node));
      }
    }
    return node;
  }

  Node subscript(Node object) {
    const auto bound = [&] { return at({":", "]"}) ? literal(Value::none()) : expression(); };
    Node node = make(Kind::kIndex, "", std::move(object), at({":"}) ? bound() : expression());
    if (accept(":")) {
      node.kind = Kind::kSlice;
      adopt(node, bound());
      adopt(node, accept(":") ? bound() : literal(Value::none()));
    }
    expect("]");
    return node;
  }

  Node primary() {
    if (accept("true") || accept("True")) return literal(Value::boolean(true));
    if (accept("false") || accept("False")) return literal(Value::boolean(false));
    if (accept("none") || accept("None")) return literal(Value::none());
    if (!surroundings_.top_level && at({"varargs", "kwargs", "caller"}) && !variables_.contains(peek().spelling)) {
      unsupported(excerpt(peek().spelling));
    }
    if (peek().kind == Token::Kind::kName) return variable(Kind::kName);
    if (peek().kind == Token::Kind::kLiteral) {
      if (!peek().value.is_string()) return literal(next().value);
      std::string adjacent;
      while (peek().kind == Token::Kind::kLiteral && peek().value.is_string()) adjacent += next().value.text();
      return literal(Value::string(std::move(adjacent)));
    }
    return bracketed();
  }

  Node bracketed() {
    Node node = make(at({"["}) ? Kind::kList : at({"{"}) ? Kind::kDict : Kind::kTuple, "");
    if (accept("[")) {
      comma_separated("]", [&] { adopt(node, expression()); });
    } else if (accept("{")) {
      comma_separated("}", [&] {
        adopt(node, expression());
        expect(":");
        adopt(node, expression());
      });
    } else if (accept("(")) {
      if (!at({")"})) node = tuple(&Parser::expression);
      expect(")");
    } else {
      fail("an expression");
    }
    return node;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_ = 0;
  int looks_ahead_ = 0;
  Surroundings surroundings_;
  std::map<std::string, int, std::less<>> variables_;
};

}  // namespace

Program parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    throw TemplateError(TemplateError::Cause::kLimit, "the template is larger than 1 MiB", 1);
  }
  if (!is_valid_utf8(source)) throw TemplateError(TemplateError::Cause::kRejected, "the template is not UTF-8", 1);
  return Parser(source).run();
}

}  // namespace draftsmith::jinja
