#include "export/gguf_file.h"

#include <bit>
#include <ranges>

#include "core/tensor.h"
#include "io/files.h"

namespace draftsmith {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kGgufAlignment = 32;
constexpr uint32_t kGgufList = 9;

template <typename T>
constexpr uint32_t gguf_type() {
  if (std::is_same_v<T, uint32_t>) return 4;
  if (std::is_same_v<T, int32_t>) return 5;
  if (std::is_same_v<T, float>) return 6;
  return std::is_same_v<T, bool> ? 7 : 8;
}

template <typename T>
void put(std::string& out, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof(T));
  } else {
    put<uint64_t>(out, value.size());
    out += value;
  }
}

int64_t padded_bytes(const TensorToWrite& tensor) {
  int64_t bytes = size_of(tensor.dtype);
  for (const int64_t extent : tensor.shape) bytes *= extent;
  return round_up(bytes, kGgufAlignment);
}

}  // namespace

template <typename T>
void GgufFile::set(std::string_view key, const std::type_identity_t<T>& value) {
  ++entry_count_;
  put(entries_, key);
  put(entries_, gguf_type<T>());
  put(entries_, value);
}

template <typename T>
void GgufFile::set_list(std::string_view key, const std::vector<T>& values) {
  ++entry_count_;
  put(entries_, key);
  put(entries_, kGgufList);
  put(entries_, gguf_type<T>());
  put<uint64_t>(entries_, values.size());
  for (const T& value : values) put(entries_, value);
}

template void GgufFile::set<uint32_t>(std::string_view, const uint32_t&);
template void GgufFile::set<float>(std::string_view, const float&);
template void GgufFile::set<bool>(std::string_view, const bool&);
template void GgufFile::set<std::string>(std::string_view, const std::string&);
template void GgufFile::set_list(std::string_view, const std::vector<int32_t>&);
template void GgufFile::set_list(std::string_view, const std::vector<bool>&);
template void GgufFile::set_list(std::string_view, const std::vector<std::string>&);

void GgufFile::write(const std::filesystem::path& file, std::span<const TensorToWrite> tensors) const {
  constexpr uint32_t kGgmlF32 = 0;
  constexpr uint32_t kGgmlBF16 = 30;
  std::string header = "GGUF";
  put<uint32_t>(header, 3);
  put<uint64_t>(header, tensors.size());
  put(header, entry_count_);
  header += entries_;
  int64_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    DS_CHECK(tensor.dtype == DType::kF32 || tensor.dtype == DType::kBF16);
    put(header, tensor.name);
    put<uint32_t>(header, tensor.shape.size());
    for (const int64_t extent : std::views::reverse(tensor.shape)) put(header, extent);
    put(header, tensor.dtype == DType::kF32 ? kGgmlF32 : kGgmlBF16);
    put(header, offset);
    offset += padded_bytes(tensor);
  }
  header.resize(round_up(std::ssize(header), kGgufAlignment));

  AtomicFile out(file);
  out.write(std::as_bytes(std::span(header)));
  for (const TensorToWrite& tensor : tensors) {
    std::vector<std::byte> bytes = tensor.bytes();
    DS_CHECK(round_up(std::ssize(bytes), kGgufAlignment) == padded_bytes(tensor));
    bytes.resize(padded_bytes(tensor));
    out.write(bytes);
  }
  out.commit();
}

}  // namespace draftsmith
