#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

namespace draftsmith::jinja {
namespace {

const Value kUndefined;

void merge_equal_keys(Dict& entries) {
  // Most dicts are messages with a few keys; a vocabulary has a quarter of a million.
  constexpr size_t kSearchLinearly = 16;
  const bool indexed = entries.size() > kSearchLinearly;
  std::unordered_map<std::string, size_t> places;
  size_t kept = 0;
  for (size_t next = 0; next < entries.size(); ++next) {
    size_t place = indexed ? places.try_emplace(entries[next].first, kept).first->second : 0;
    while (place < kept && entries[place].first != entries[next].first) ++place;
    if (place == kept) ++kept;
    if (place != next) entries[place] = std::move(entries[next]);
  }
  entries.resize(kept);
}

void check_depth(int depth) {
  if (depth > kMaxValueDepth) {
    throw TemplateError(TemplateError::Cause::kLimit,
                        "a value nests deeper than " + std::to_string(kMaxValueDepth) + " levels");
  }
}

}  // namespace

void reject(const std::string& message) { throw TemplateError(TemplateError::Cause::kRejected, message); }

void unsupported(const std::string& feature) {
  throw TemplateError(TemplateError::Cause::kUnsupported, feature + " is not supported");
}

void check_value_bytes(size_t bytes) {
  if (bytes > kMaxValueBytes) {
    throw TemplateError(TemplateError::Cause::kLimit,
                        "a value is larger than " + std::to_string(kMaxValueBytes >> 20U) + " MiB");
  }
}

template <typename Content>
struct Value::Box {
  Content content;
  size_t weight = 0;
  int depth = 0;
  mutable bool taken = false;  // only for a generator, which never leaves its render
};

template <typename Content>
const Value::Box<Content>& Value::box() const {
  return *static_cast<const Box<Content>*>(box_.get());
}

Value Value::handle(Type type, int64_t index) {
  Value value;
  value.type_ = type;
  value.scalar_ = index;
  return value;
}

Value Value::real(double number, std::string spelling) {
  Value value = spelling.empty() ? Value() : string(std::move(spelling));
  value.type_ = Type::kFloat;
  value.scalar_ = std::bit_cast<int64_t>(number);
  return value;
}

Value Value::string(std::string text, Type type) {
  check_value_bytes(text.size());
  Value value = handle(type, 0);
  value.box_ = std::make_shared<Box<std::string>>(std::move(text));
  return value;
}

Value Value::list(List items, Type type) {
  auto box = std::make_shared<Box<List>>(std::move(items));
  for (const Value& item : box->content) {
    box->weight += item.weight();
    box->depth = std::max(box->depth, item.depth());
  }
  check_value_bytes(box->weight);
  check_depth(++box->depth);
  Value value = handle(type, 0);
  value.box_ = std::move(box);
  return value;
}

Value Value::dict(Dict entries) {
  merge_equal_keys(entries);
  auto box = std::make_shared<Box<Dict>>(std::move(entries));
  for (const auto& [key, item] : box->content) {
    box->weight += key.size() + item.weight();
    box->depth = std::max(box->depth, item.depth());
  }
  check_value_bytes(box->weight);
  check_depth(++box->depth);
  Value value = handle(Type::kDict, 0);
  value.box_ = std::move(box);
  return value;
}

std::string Value::type_name() const {
  constexpr std::array kNames = {"an undefined value", "none",          "a boolean",   "an integer", "a float",
                                 "a string",           "a safe string", "a list",      "a tuple",    "a range or view",
                                 "a generator",        "an object",     "a namespace", "a loop",     "a macro",
                                 "a function"};
  return kNames.at(static_cast<size_t>(type_));
}

bool Value::truthy() const {
  if (is_missing()) return false;
  if (is_number()) return as_real() != 0;
  if (is_string()) return !text().empty();
  if (is_dict()) return !entries().empty();
  return !has_items() || type_ == Type::kGenerator || !items().empty();
}

int64_t Value::as_int() const {
  if (!is_integral()) reject("expected an integer, found " + type_name());
  return scalar_;
}

double Value::as_real() const {
  if (!is_number()) reject("expected a number, found " + type_name());
  return type_ == Type::kFloat ? std::bit_cast<double>(scalar_) : static_cast<double>(scalar_);
}

const std::string& Value::text() const {
  if (!is_string()) reject("expected a string, found " + type_name());
  return box<std::string>().content;
}

const List& Value::items() const {
  if (!has_items()) reject("expected a list, found " + type_name());
  return box<List>().content;
}

const List& Value::take_items() const {
  if (type_ == Type::kGenerator && std::exchange(box<List>().taken, true)) unsupported("reading a generator twice");
  return items();
}

const Dict& Value::entries() const {
  if (!is_dict()) reject("expected an object, found " + type_name());
  return box<Dict>().content;
}

std::string_view Value::spelling() const {
  return type_ == Type::kFloat && box_ ? std::string_view(box<std::string>().content) : std::string_view();
}

const Value& Value::operator[](std::string_view key) const {
  if (!is_dict()) return kUndefined;
  for (const auto& [name, item] : entries()) {
    if (name == key) return item;
  }
  return kUndefined;
}

size_t Value::weight() const {
  if (is_string()) return sizeof(Value) + text().size();
  if (has_items()) return sizeof(Value) + box<List>().weight;
  return sizeof(Value) + (is_dict() ? box<Dict>().weight : spelling().size());
}

int Value::depth() const {
  if (has_items()) return box<List>().depth;
  return is_dict() ? box<Dict>().depth : 0;
}

}  // namespace draftsmith::jinja
