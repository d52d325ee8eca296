#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"

namespace draftsmith {

using Metadata = std::map<std::string, std::string>;

// Where a tensor lies in a file whose header and size have been checked.
struct StoredTensor {
  std::string name;
  std::string dtype;  // as the header spells it; may be one that DType lacks
  std::vector<int64_t> shape;
  std::filesystem::path file;
  int64_t offset = 0;  // from the start of the file
  int64_t bytes = 0;
  // A view of a matrix within a larger tensor has these distances in bytes. Both are 0 for a contiguous tensor.
  int64_t row_stride = 0;
  int64_t col_stride = 0;

  // Copies out.size() bytes, starting `first_byte` into the tensor. Many threads may call it at once.
  void read(int64_t first_byte, std::span<std::byte> out) const;
  // Copies the same range of bytes out of each row of a matrix.
  void read_columns(int64_t first_byte, std::span<std::byte> out) const;
};

// The tensors of one safetensors file or of a model's shards. Opening reads headers only.
class TensorFiles {
 public:
  static TensorFiles open_file(const std::filesystem::path& file);
  // Follows model.safetensors.index.json, or else opens model.safetensors.
  static TensorFiles open_model(const std::filesystem::path& folder);

  // Takes over the tensors of another file.
  void merge(TensorFiles other) { tensors_.merge(other.tensors_); }
  // Makes `name` stand for a tensor of another file.
  void replace(const std::string& name, const StoredTensor& tensor) { tensors_.insert_or_assign(name, tensor); }

  // Removes the tensors whose names start with `prefix`, and returns them.
  std::vector<StoredTensor> take_starting_with(std::string_view prefix);
  // Hashes a piece of every tensor, which is enough to tell a fine-tune from its base without reading either whole.
  std::string fingerprint() const;
  // Returns a metadata value of a single file, or an empty string if the key is missing.
  std::string metadata(const std::string& key) const { return metadata_.contains(key) ? metadata_.at(key) : ""; }
  const StoredTensor* find(std::string_view name) const;
  const std::map<std::string, StoredTensor, std::less<>>& tensors() const { return tensors_; }

 private:
  std::map<std::string, StoredTensor, std::less<>> tensors_;
  Metadata metadata_;
};

// Refuses a GGUF file, or a folder that holds one.
void refuse_gguf_in(const std::filesystem::path& place);

struct TensorHeading {
  std::string name;
  std::string_view dtype;  // as the header spells it
  std::vector<int64_t> shape;

  int64_t bytes() const;
};

// Returns all of a file that precedes the tensors' bytes. Those bytes must follow in the order of `tensors`.
std::string safetensors_header(std::span<const TensorHeading> tensors, const Metadata& metadata);

struct TensorToWrite {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  // This is called once for each tensor, in order, so that only one tensor is in memory at a time.
  std::function<std::vector<std::byte>()> bytes;
};

// Writes the file atomically.
void write_safetensors(const std::filesystem::path& file, std::span<const TensorToWrite> tensors,
                       const Metadata& metadata = {});

}  // namespace draftsmith
