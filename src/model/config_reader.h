#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace draftsmith {

// Gives typed access to an object in a config.json, with errors that name the file and the key. Null counts as absent.
class ConfigReader {
 public:
  static ConfigReader open(const std::filesystem::path& file);
  // `name` stands for the file in error messages.
  static ConfigReader parse(std::string_view json, std::string_view name);

  bool has(std::string_view key) const { return find(key) != nullptr; }
  // Returns whether the key is present, and is not false, zero or empty.
  bool is_set(std::string_view key) const;
  bool is_size(std::string_view key) const;
  bool is_text(std::string_view key) const;
  bool is_section(std::string_view key) const;
  // Returns the keys in the file's order.
  std::vector<std::string> keys() const;
  // Returns a nested object, which is empty if the key is absent.
  ConfigReader section(std::string_view key) const;

  // Returns a list of objects, which is empty if the key is absent.
  std::vector<ConfigReader> sections(std::string_view key) const;
  // Returns a positive integer.
  int64_t size(std::string_view key, std::optional<int64_t> fallback = {}) const;
  // Returns a size that is a multiple of 8, as the kernels' 16-byte accesses require.
  int64_t width(std::string_view key, std::optional<int64_t> fallback = {}) const;
  // Returns a non-negative integer.
  int64_t index(std::string_view key) const;
  std::vector<int64_t> indices(std::string_view key) const;
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, const std::optional<std::string>& fallback = {}) const;
  // Returns a list of strings, which is empty if the key is absent.
  std::vector<std::string> texts(std::string_view key) const;

  // Throws UserError with the message "<key> is <its value>, <but>".
  [[noreturn]] void refuse(std::string_view key, std::string_view but, std::string_view remedy) const;
  // Refuses the first key that is set and is not in `known`, since it might change what the model computes.
  void refuse_unknown(const std::vector<std::string_view>& known, std::string_view remedy) const;
  // Throws UserError for a value that no real model has.
  [[noreturn]] void refuse_malformed(std::string_view key, std::string_view expected) const;

 private:
  const Json* find(std::string_view key) const;

  std::filesystem::path file_;
  std::string prefix_;
  std::shared_ptr<const Json> object_;
};

}  // namespace draftsmith
