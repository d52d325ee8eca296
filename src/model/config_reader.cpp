#include "model/config_reader.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/files.h"

namespace draftsmith {
namespace {

// This limit is far above any real size, and low enough that multiplying two sizes cannot overflow.
constexpr uint64_t kLargestSize = uint64_t{1} << 24U;

bool is_index(const Json& value) { return value.is_number_unsigned() && value.get<uint64_t>() <= kLargestSize; }

}  // namespace

ConfigReader ConfigReader::open(const std::filesystem::path& file) {
  ConfigReader reader;
  reader.file_ = file;
  reader.object_ = std::make_shared<const Json>(read_json_file(file));
  return reader;
}

ConfigReader ConfigReader::parse(std::string_view json, std::string_view name) {
  ConfigReader reader;
  reader.file_ = name;
  reader.object_ = std::make_shared<const Json>(Json::parse(json));
  return reader;
}

const Json* ConfigReader::find(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool ConfigReader::is_set(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr && !value->empty() && *value != Json(false) && *value != 0 && *value != Json("");
}

bool ConfigReader::is_size(std::string_view key) const { return is_set(key) && is_index(*find(key)); }

bool ConfigReader::is_text(std::string_view key) const { return has(key) && find(key)->is_string(); }

bool ConfigReader::is_section(std::string_view key) const { return has(key) && find(key)->is_object(); }

std::vector<std::string> ConfigReader::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : object_->items()) names.push_back(entry.key());
  return names;
}

ConfigReader ConfigReader::section(std::string_view key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse_malformed(key, "an object");
  ConfigReader inner = *this;
  inner.prefix_ += std::format("{}.", key);
  inner.object_ = std::make_shared<const Json>(value != nullptr ? *value : Json::object());
  return inner;
}

std::vector<ConfigReader> ConfigReader::sections(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::ranges::all_of(*value, &Json::is_object)) refuse_malformed(key, "a list of objects");
  std::vector<ConfigReader> all(value->size(), *this);
  for (size_t i = 0; i < all.size(); ++i) {
    all[i].prefix_ += std::format("{}[{}].", key, i);
    all[i].object_ = std::make_shared<const Json>((*value)[i]);
  }
  return all;
}

int64_t ConfigReader::size(std::string_view key, std::optional<int64_t> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback > 0) return *fallback;  // NOLINT(bugprone-unchecked-optional-access)
  if (value == nullptr || !is_index(*value) || *value == 0) {
    refuse_malformed(key, std::format("a whole number from 1 to {}", kLargestSize));
  }
  return value->get<int64_t>();
}

int64_t ConfigReader::width(std::string_view key, std::optional<int64_t> fallback) const {
  const int64_t value = size(key, fallback);
  if (value % 8 != 0)
    refuse(key, std::format("and {} is not a multiple of 8", value), "use a model whose widths are multiples of 8");
  return value;
}

int64_t ConfigReader::index(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr || !is_index(*value)) refuse_malformed(key, "a whole number from 0 up");
  return value->get<int64_t>();
}

std::vector<int64_t> ConfigReader::indices(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr || !value->is_array() || value->empty() || !std::ranges::all_of(*value, is_index)) {
    refuse_malformed(key, "a list of whole numbers");
  }
  return value->get<std::vector<int64_t>>();
}

double ConfigReader::positive(std::string_view key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || *value <= 0) refuse_malformed(key, "a positive number");
  return value->get<double>();
}

bool ConfigReader::flag(std::string_view key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse_malformed(key, "true or false");
  return value->get<bool>();
}

std::string ConfigReader::text(std::string_view key, const std::optional<std::string>& fallback) const {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_string()) refuse_malformed(key, "a string");
  return value->get<std::string>();
}

std::vector<std::string> ConfigReader::texts(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::ranges::all_of(*value, &Json::is_string)) refuse_malformed(key, "a list of strings");
  return value->get<std::vector<std::string>>();
}

void ConfigReader::refuse(std::string_view key, std::string_view but, std::string_view remedy) const {
  const Json* value = find(key);
  throw UserError(file_.string(),
                  std::format("{}{} is {:.200}, {}", prefix_, key, value != nullptr ? value->dump() : "missing", but),
                  remedy);
}

void ConfigReader::refuse_unknown(const std::vector<std::string_view>& known, std::string_view remedy) const {
  for (const std::string& key : keys()) {
    if (is_set(key) && std::ranges::count(known, key) == 0) refuse(key, "which is not supported", remedy);
  }
}

void ConfigReader::refuse_malformed(std::string_view key, std::string_view expected) const {
  refuse(key, std::format("but must be {}", expected),
         std::format("restore the {} that was saved with the model", file_.filename().string()));
}

}  // namespace draftsmith
