#include "text/jinja/render.h"

#include <algorithm>
#include <array>
#include <deque>

#include "text/jinja/json.h"
#include "text/jinja/operators.h"
#include "text/unicode.h"

namespace draftsmith::jinja {
namespace {

using Kind = Node::Kind;
using Type = Value::Type;

constexpr int kMaxCallDepth = 500;
constexpr size_t kMaxRange = 100'000;  // as in Jinja's sandbox
constexpr std::array<std::string_view, 8> kBuiltins = {"raise_exception", "namespace", "dict",   "range",
                                                       "strftime_now",    "cycler",    "joiner", "lipsum"};

Value range(const Arguments& arguments, Budget& budget) {
  const auto [first, second, third] = arguments.bind("", "", "");
  const int64_t stop = (second ? *second : required(first)).as_int();
  const int64_t step = third ? third->as_int() : 1;
  if (step == 0) reject("a range's step is zero");
  List numbers;
  for (int64_t at = second ? first->as_int() : 0; step > 0 ? at < stop : at > stop;) {
    if (numbers.size() == kMaxRange) throw TemplateError(TemplateError::Cause::kLimit, "a range is too long");
    numbers.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  budget.spend(numbers.size() * sizeof(Value));
  return Value::list(std::move(numbers), Type::kView);
}

Value format_time(std::time_t now, const std::string& format) {
  for (const std::string_view code : {"%z", "%Z", "%f", "%:"}) {
    if (format.find(code) != std::string::npos) unsupported(excerpt(code) + " in a date");
  }
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  const size_t size = format.size() < text.size() ? std::strftime(text.data(), text.size(), format.c_str(), &local) : 0;
  if (size == 0) unsupported("the date format " + excerpt(format));
  return Value::string({text.data(), size});
}

class Renderer {
 public:
  Renderer(const Program& program, const Dict& variables, const RenderOptions& options)
      : budget_(options.budget), now_(options.now), globals_(program.variables.size()) {
    const auto define = [&](std::string_view name, const Value& value) {
      const auto used = program.variables.find(name);
      if (used != program.variables.end()) globals_[used->second] = value;
    };
    for (size_t i = 0; i < kBuiltins.size(); ++i) define(kBuiltins[i], Value::handle(Type::kBuiltin, i));
    for (const auto& [name, value] : variables) define(name, value);
  }

  std::string run(const Node& body) {
    try {
      execute(body);
    } catch (TemplateError& error) {
      error.line = line_;
      throw;
    }
    return std::move(out_);
  }

 private:
  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  struct Loop {
    Value all;  // the loop's items, if they are known in advance
    Value previous;
    int64_t index = 0;
  };

  // Counts a step and a level of recursion, and keeps `line_` at the innermost node, where an error leaves it.
  class Visit {
   public:
    Visit(Renderer& renderer, const Node& node) : renderer_(renderer), outer_line_(renderer.line_) {
      renderer.line_ = node.line;
      renderer.budget_.spend(Budget::kStep);
      if (++renderer.depth_ > kMaxCallDepth) {
        throw TemplateError(TemplateError::Cause::kLimit, "the template recurses too deeply");
      }
    }
    template <typename Result>
    Result leave(Result result) {
      --renderer_.depth_;
      renderer_.line_ = outer_line_;
      return result;
    }

   private:
    Renderer& renderer_;
    int outer_line_;
  };

  // Calls `run` in a new scope, whose assignments are forgotten afterwards.
  template <typename Run>
  auto in_scope(const Run& run) {
    const std::optional<size_t> outer = std::exchange(scope_start_, locals_.size());
    auto result = run();
    locals_.resize(*scope_start_);
    scope_start_ = outer;
    return result;
  }

  Value* find_local(int variable, size_t first) {
    budget_.spend(locals_.size() - first);
    for (size_t at = locals_.size(); at-- > first;) {
      if (locals_[at].first == variable) return &locals_[at].second;
    }
    return nullptr;
  }

  void set(int variable, Value value) {
    Value* place = scope_start_ ? find_local(variable, *scope_start_) : &globals_[variable];
    (place != nullptr ? *place : locals_.emplace_back(variable, Value()).second) = std::move(value);
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Kind::kName) return set(target.variable, value);
    if (target.kind == Kind::kAttribute) {
      const Value owner = evaluate(target.children[0]);
      if (owner.type() != Type::kNamespace) reject("only a namespace's attributes can be set");
      field(owner, target.name) = value;
      return;
    }
    const Value parts = iterate(value, budget_);
    budget_.spend_on(parts);
    if (parts.items().size() != target.children.size()) reject("the number of values to unpack is wrong");
    for (size_t i = 0; i < target.children.size(); ++i) assign(target.children[i], parts.items()[i]);
  }

  Flow execute(const Node& node) {
    Visit visit(*this, node);
    return visit.leave(execute_statement(node));
  }

  Flow execute_statement(const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kBody:
        for (const Node& statement : parts) {
          if (const Flow flow = execute(statement); flow != Flow::kNext) return flow;
        }
        break;
      case Kind::kPrint: {
        const Value value = evaluate(parts[0]);
        const size_t before = out_.size();
        append_text(out_, value);
        budget_.spend(out_.size() - before);
        break;
      }
      case Kind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i]).truthy()) return execute(parts[i + 1]);
        }
        break;
      case Kind::kFor:
        if (!execute_loop(node)) in_scope([&] { return execute(parts[4]); });
        break;
      case Kind::kSet:
        assign(parts[0], evaluate(parts[1]));
        break;
      case Kind::kMacro:
        set(node.variable, Value::handle(Type::kMacro, macros_.size()));
        macros_.push_back(&node);
        break;
      default:
        return node.kind == Kind::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kNext;
  }

  // Returns whether the body ran to its end at least once, which decides whether Jinja's `else` runs.
  bool execute_loop(const Node& node) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    const auto passes = [&](const Value& item) {
      return in_scope([&] {
        assign(target, item);
        return evaluate(condition).truthy();
      });
    };
    Value items = iterate(evaluate(node.children[1]), budget_);
    // A loop's condition is tested just before each iteration, so it sees what the previous one did. If the body looks
    // ahead, the items must be filtered in advance instead.
    bool filter_each = condition.kind != Kind::kLiteral || condition.value.is_defined();
    if (filter_each && node.reads_ahead) {
      const int64_t reads_before = namespace_reads_;
      List kept;
      std::ranges::copy_if(items.items(), std::back_inserter(kept), passes);
      if (namespace_reads_ > reads_before) unsupported("looking ahead in a loop whose condition reads a namespace");
      items = Value::list(std::move(kept));
      filter_each = false;
    }

    budget_.spend(sizeof(Loop));
    const Value handle = Value::handle(Type::kLoop, loops_.size());
    Loop& loop = loops_.emplace_back(filter_each ? Value() : items);
    bool completed = false;
    for (const Value& item : items.items()) {
      if (filter_each && !passes(item)) continue;
      const Flow flow = in_scope([&] {
        assign(target, item);
        set(kLoopVariable, handle);
        return execute(node.children[3]);
      });
      if (flow == Flow::kBreak) break;
      completed = completed || flow == Flow::kNext;
      loop.previous = item;
      ++loop.index;
    }
    return completed;
  }

  Value evaluate(const Node& node) {
    Visit visit(*this, node);
    return visit.leave(evaluate_expression(node));
  }

  Value evaluate_expression(const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kName: {
        const Value* local = find_local(node.variable, macro_start_);
        return local != nullptr ? *local : globals_[node.variable];
      }
      case Kind::kAttribute:
        return attribute(evaluate(parts[0]), node.name);
      case Kind::kList:
      case Kind::kTuple:
        return Value::list(evaluate_all(parts), node.kind == Kind::kList ? Type::kList : Type::kTuple);
      case Kind::kDict:
        return make_dict(evaluate_all(parts));
      case Kind::kNot:
        return Value::boolean(!evaluate(parts[0]).truthy());
      case Kind::kAnd:
      case Kind::kOr: {
        const Value left = evaluate(parts[0]);
        return left.truthy() == (node.kind == Kind::kOr) ? left : evaluate(parts[1]);
      }
      case Kind::kChoice:
        return evaluate(parts[evaluate(parts[1]).truthy() ? 0 : 2]);
      case Kind::kCall:
        return call(node);
      case Kind::kCapture:
        return capture(parts[0]);
      case Kind::kLiteral:
        return node.value;
      default:
        return operate(node, evaluate(parts[0]));
    }
  }

  Value operate(const Node& node, const Value& first) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kIndex: {
        const Value key = evaluate(parts[1]);
        const bool is_handle = first.type() >= Type::kNamespace;
        return is_handle ? attribute(first, key.text()) : get_item(first, key, budget_);
      }
      case Kind::kSlice: {
        const List bounds = arguments(node).positional;
        return slice(first, bounds[0], bounds[1], bounds[2], budget_);
      }
      case Kind::kSign:
        if (!first.is_number()) reject(first.type_name() + " has no sign");
        return binary("*", first, Value::integer(node.name == "-" ? -1 : 1), budget_);
      case Kind::kBinary:
        return binary(node.name, first, evaluate(parts[1]), budget_);
      case Kind::kFilter:
        return apply_filter(node.name, first, arguments(node), budget_);
      case Kind::kTest:
        return Value::boolean(apply_test(node.name, first, arguments(node), budget_));
      default:
        return Value::boolean(compare_chain(parts, first));
    }
  }

  bool compare_chain(const std::vector<Node>& parts, Value left) {
    for (size_t i = 1; i < parts.size(); ++i) {
      Value right = evaluate(parts[i].children[0]);
      if (!compare(parts[i].name, left, right, budget_)) return false;
      left = std::move(right);
    }
    return true;
  }

  List evaluate_all(const std::vector<Node>& nodes) {
    budget_.spend(4 * Budget::kStep);
    List values;
    values.reserve(nodes.size());
    for (const Node& node : nodes) values.push_back(evaluate(node));
    return values;
  }

  Value make_dict(const List& keys_and_values) {
    Dict entries;
    for (size_t i = 0; i < keys_and_values.size(); i += 2) {
      if (!keys_and_values[i].is_string()) unsupported("a key that is not a string");
      budget_.spend_on(keys_and_values[i]);
      entries.emplace_back(keys_and_values[i].text(), keys_and_values[i + 1]);
    }
    return Value::dict(std::move(entries));
  }

  Value capture(const Node& body) {
    std::string outer = std::exchange(out_, {});
    in_scope([&] { return execute(body); });
    return Value::string(std::exchange(out_, std::move(outer)));
  }

  Value& field(const Value& space, std::string_view name) {
    Dict& fields = namespaces_[space.index()];
    budget_.spend(fields.size() + name.size());
    const auto found = std::ranges::find(fields, name, &Dict::value_type::first);
    return found != fields.end() ? found->second : fields.emplace_back(name, Value()).second;
  }

  Value attribute(const Value& object, std::string_view name) {
    if (object.type() == Type::kLoop) return loop_attribute(loops_[object.index()], name);
    if (object.type() != Type::kNamespace) return get_attribute(object, name, budget_);
    ++namespace_reads_;
    // The sandbox hides private names.
    return name.starts_with('_') ? Value() : field(object, name);
  }

  static Value loop_attribute(const Loop& loop, std::string_view name) {
    if (name == "index0") return Value::integer(loop.index);
    if (name == "index") return Value::integer(loop.index + 1);
    if (name == "first") return Value::boolean(loop.index == 0);
    if (name == "previtem") return loop.previous;
    if (loop.all.is_defined()) {
      const int64_t left = std::ssize(loop.all.items()) - loop.index - 1;
      if (name == "last") return Value::boolean(left == 0);
      if (name == "nextitem") return left > 0 ? loop.all.items()[loop.index + 1] : Value();
      if (name == "length") return Value::integer(std::ssize(loop.all.items()));
      if (name == "revindex0") return Value::integer(left);
      if (name == "revindex") return Value::integer(left + 1);
    }
    unsupported(excerpt("loop." + std::string(name)));
  }

  // Evaluates every child of `node` but the first as an argument.
  Arguments arguments(const Node& node) {
    Arguments result;
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& argument = node.children[i];
      if (argument.kind == Kind::kNamed) {
        budget_.spend(argument.name.size());
        result.keywords.emplace_back(argument.name, evaluate(argument.children[0]));
      } else if (argument.kind == Kind::kUnpacked) {
        unpack(argument, result);
      } else {
        result.positional.push_back(evaluate(argument));
      }
    }
    return result;
  }

  void unpack(const Node& argument, Arguments& into) {
    const Value value = evaluate(argument.children[0]);
    if (argument.name == "*") {
      const Value sequence = iterate(value, budget_);
      budget_.spend_on(sequence);
      std::ranges::copy(sequence.items(), std::back_inserter(into.positional));
      return;
    }
    for (const auto& [keyword, item] : value.entries()) {
      budget_.spend(keyword.size() + into.keywords.size());
      if (std::ranges::count(into.keywords, keyword, &Dict::value_type::first) > 0)
        reject("the argument " + excerpt(keyword) + " is given twice");
      into.keywords.emplace_back(keyword, item);
    }
  }

  Value call(const Node& node) {
    const Node& callee = node.children[0];
    if (callee.kind == Kind::kAttribute) {
      const Value object = evaluate(callee.children[0]);
      return call_method(object, callee.name, arguments(node), budget_);
    }
    const Value function = evaluate(callee);
    if (function.type() == Type::kMacro) return call_macro(*macros_[function.index()], arguments(node));
    if (function.type() != Type::kBuiltin) reject(excerpt(callee.name) + " is " + function.type_name());
    if (function.index() < 0) unsupported("calling a method that was stored");
    return call_builtin(kBuiltins[function.index()], arguments(node));
  }

  Value call_macro(const Node& macro, const Arguments& given) {
    const std::span<const Node> parameters = std::span(macro.children).subspan(1);
    std::vector<std::string_view> names;
    for (const Node& parameter : parameters) names.emplace_back(parameter.name);
    budget_.spend(names.size() * (1 + given.keywords.size()));
    std::vector<std::optional<Value>> values(names.size());
    given.bind_into(names, values);

    const size_t callers = std::exchange(macro_start_, locals_.size());
    Value text = in_scope([&] {
      for (size_t i = 0; i < names.size(); ++i) {
        set(parameters[i].variable, values[i] ? *values[i] : evaluate(parameters[i].children[0]));
      }
      return evaluate(macro.children[0]);
    });
    macro_start_ = callers;
    return text;
  }

  Value call_builtin(std::string_view name, const Arguments& given) {
    if (name == "raise_exception") reject(excerpt(to_text(required(given.bind("message")[0]))));
    if (name == "range") return range(given, budget_);
    if (name == "strftime_now") return format_time(now_, required(given.bind("format")[0]).text());
    if (name == "dict" && given.positional.size() == 1 && given.positional.front().is_dict()) {
      budget_.spend_on(given.positional.front());
      Dict entries = given.positional.front().entries();
      std::ranges::copy(given.keywords, std::back_inserter(entries));
      return Value::dict(std::move(entries));
    }
    if ((name != "namespace" && name != "dict") || !given.positional.empty())
      unsupported("this use of " + excerpt(name));
    budget_.spend(4 * Budget::kStep);
    if (name == "dict") return Value::dict(given.keywords);
    namespaces_.push_back(given.keywords);
    return Value::handle(Type::kNamespace, namespaces_.size() - 1);
  }

  Budget budget_;
  std::time_t now_;
  std::string out_;
  int line_ = 1;
  int depth_ = 0;

  std::vector<Value> globals_;
  std::vector<std::pair<int, Value>> locals_;
  std::optional<size_t> scope_start_;  // none at the top level
  size_t macro_start_ = 0;             // a macro does not see its caller's locals

  // Handles index these containers, so that no value can own itself.
  std::deque<Dict> namespaces_;
  std::deque<Loop> loops_;
  std::vector<const Node*> macros_;
  int64_t namespace_reads_ = 0;
};

}  // namespace

std::string render(const Program& program, const Dict& variables, const RenderOptions& options) {
  return Renderer(program, variables, options).run(program.body);
}

}  // namespace draftsmith::jinja
