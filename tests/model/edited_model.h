#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "io/files.h"
#include "io/safetensors.h"
#include "support/files.h"

namespace draftsmith::testing {

// Copies a model's folder from the fixtures, so that a test can change its config and its tensors of any type.
class EditedModel {
 public:
  struct Raw {
    std::string dtype;
    std::vector<int64_t> shape;
    std::string bytes;
  };

  explicit EditedModel(std::string_view name) : config(read_json_file(fixture(name) / "config.json")) {
    const TensorFiles files = TensorFiles::open_model(fixture(name));
    for (const auto& [tensor_name, tensor] : files.tensors()) {
      Raw& raw = tensors[tensor_name] = {tensor.dtype, tensor.shape, std::string(tensor.bytes, 0)};
      tensor.read(0, std::as_writable_bytes(std::span(raw.bytes)));
    }
  }

  template <typename T>
  static Raw raw(std::string dtype, std::vector<int64_t> shape, const std::vector<T>& values) {
    return {
        std::move(dtype), std::move(shape), {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
  }
  static std::string file_of(const std::map<std::string, Raw>& all) {
    std::vector<TensorHeading> headings;
    std::string bytes;
    for (const auto& [name, tensor] : all) {
      headings.push_back({name, tensor.dtype, tensor.shape});
      bytes += tensor.bytes;
    }
    return safetensors_header(headings, {}) + bytes;
  }

  // Writes the model, and returns its folder.
  std::filesystem::path save() const {
    folder.write("model/config.json", config.dump());
    return folder.write("model/model.safetensors", file_of(tensors)).parent_path();
  }
  // Writes a LoRA adapter of rank 1 that adds 2 to every weight of one matrix, and returns its folder.
  std::filesystem::path save_adapter(const std::string& module, int64_t rows, int64_t cols) const {
    folder.write("adapter/adapter_config.json", R"({"peft_type": "LORA", "r": 1, "lora_alpha": 2})");
    const std::string name = "base_model.model." + module;
    const std::string file = file_of({{name + ".lora_A.weight", raw("F32", {1, cols}, std::vector<float>(cols, 1))},
                                      {name + ".lora_B.weight", raw("F32", {rows, 1}, std::vector<float>(rows, 1))}});
    return folder.write("adapter/adapter_model.safetensors", file).parent_path();
  }

  TempFolder folder;
  Json config;
  std::map<std::string, Raw> tensors;
};

}  // namespace draftsmith::testing
