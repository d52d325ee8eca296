#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "io/safetensors.h"

namespace draftsmith {

// llama.cpp's container, version 3. Its readers insist on each key's type, so the caller names it: uint32_t, int32_t,
// float, bool or std::string.
class GgufFile {
 public:
  template <typename T>
  void set(std::string_view key, const std::type_identity_t<T>& value);
  template <typename T>
  void set_list(std::string_view key, const std::vector<T>& values);

  // Atomic. The tensors are F32 or BF16, with their shapes as safetensors has them.
  void write(const std::filesystem::path& file, std::span<const TensorToWrite> tensors) const;

 private:
  std::string entries_;
  uint64_t entry_count_ = 0;
};

}  // namespace draftsmith
