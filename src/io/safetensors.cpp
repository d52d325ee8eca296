#include "io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "core/error.h"
#include "io/descriptor.h"
#include "io/digest.h"
#include "io/files.h"
#include "io/shard_index.h"

// The format: the header's length in 8 little-endian bytes, the header in JSON, then the tensors back to back.
static_assert(std::endian::native == std::endian::little);

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr std::string_view kMetadataKey = "__metadata__";
constexpr std::string_view kGetAgain = "delete the file, then download or save it again";
constexpr std::string_view kUseOriginal = "use the safetensors model that the GGUF file was converted from";
constexpr std::string_view kConvert =
    "load the model with transformers and call save_pretrained, which writes safetensors";

std::optional<int64_t> bits_of(std::string_view dtype) {
  constexpr auto kBits = std::to_array<std::pair<std::string_view, int64_t>>({
      {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
      {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"U16", 16},
      {"I16", 16},    {"F16", 16},    {"BF16", 16},   {"U32", 32},        {"I32", 32},        {"F32", 32},
      {"U64", 64},    {"I64", 64},    {"F64", 64},    {"C64", 64},
  });
  for (const auto& [name, bits] : kBits) {
    if (name == dtype) return bits;
  }
  return std::nullopt;
}

// Returns nothing if the size overflows or is not a whole number of bytes.
std::optional<int64_t> bytes_of(std::span<const int64_t> shape, int64_t bits) {
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) return std::nullopt;
  }
  return bits % 8 == 0 ? std::optional(bits / 8) : std::nullopt;
}

std::string read_string(const Descriptor& in, int64_t offset, int64_t length) {
  std::string text(length, '\0');
  in.read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

// The error names the kinds of file that people really find under a weight file's name.
[[noreturn]] void refuse_header_length(const fs::path& file, std::string_view start, uint64_t length) {
  if (start.starts_with("version https://git-lfs")) {
    throw UserError(file.string(), "is a Git LFS pointer, not the weights", "run `git lfs pull` in its repository");
  }
  if (start.starts_with("GGUF")) throw UserError(file.string(), "is a GGUF file, not safetensors", kUseOriginal);
  if (start.starts_with("PK\x03\x04")) {
    throw UserError(file.string(), "is a PyTorch or zip archive, not safetensors", kConvert);
  }
  if (const size_t first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
      first < start.size() && start[first] == '<') {
    throw UserError(file.string(), "is an HTML or XML page, not the weights",
                    "download it again, logged in, from a /resolve/ address and not a /blob/ one");
  }
  throw UserError(file.string(),
                  std::format("is not a safetensors file: its header would take {} bytes, above the limit of {}",
                              length, kMaxHeaderBytes),
                  kGetAgain);
}

[[noreturn]] void refuse_cut_off(const fs::path& file, int64_t size, std::string_view needed) {
  throw UserError(file.string(), std::format("is cut off: it has {} bytes, but {}", size, needed), kGetAgain);
}

std::string read_header_text(const fs::path& file, const Descriptor& in) {
  const int64_t size = in.size();
  if (size < kLengthBytes) refuse_cut_off(file, size, "the header's length alone takes 8");
  uint64_t length = 0;
  in.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes) refuse_header_length(file, read_string(in, 0, std::min<int64_t>(size, 256)), length);
  const int64_t end = kLengthBytes + static_cast<int64_t>(length);
  if (end > size) refuse_cut_off(file, size, std::format("its header ends at byte {}", end));
  return read_string(in, kLengthBytes, static_cast<int64_t>(length));
}

// The result's `offset` counts from the end of the header.
StoredTensor parse_entry(const fs::path& file, const std::string& name, const Json& entry) {
  const auto refusal = [&](std::string_view problem) {
    return UserError(file.string(), std::format("tensor '{}' {}", name, problem), kGetAgain);
  };
  const auto field = [&](const char* key) -> const Json& {
    if (!entry.contains(key)) throw refusal(std::format("has no \"{}\"", key));
    return entry[key];
  };
  const auto counts = [&](const char* key) {
    const Json& list = field(key);
    const auto is_count = [](const Json& value) {
      return value.is_number_unsigned() && std::in_range<int64_t>(value.get<uint64_t>());
    };
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) {
      throw refusal(
          std::format("has {} {:.200}, expected a list of whole numbers from 0 to 2^63 - 1", key, list.dump()));
    }
    return list.get<std::vector<int64_t>>();
  };

  const Json& dtype = field("dtype");
  const auto bits = dtype.is_string() ? bits_of(dtype.get<std::string>()) : std::nullopt;
  if (!bits) throw refusal(std::format("has the unknown dtype {:.200}", dtype.dump()));
  const std::vector<int64_t> shape = counts("shape");
  const std::vector<int64_t> offsets = counts("data_offsets");
  if (offsets.size() != 2) {
    throw refusal(std::format("has data_offsets {:.200}, expected [start, end]", field("data_offsets").dump()));
  }
  const auto bytes = bytes_of(shape, *bits);
  if (!bytes || *bytes != offsets[1] - offsets[0]) {
    throw refusal(std::format("is {} of shape {:.200}, which takes {} bytes, but its data_offsets are [{},{}]",
                              dtype.get<std::string>(), field("shape").dump(),
                              bytes ? std::to_string(*bytes) : "an impossible number of", offsets[0], offsets[1]));
  }
  return {.name = name, .dtype = dtype, .shape = shape, .file = file, .offset = offsets[0], .bytes = *bytes};
}

// The tensors must tile the rest of the file exactly, which also catches a download that was resumed wrongly.
void place_in_file(std::vector<StoredTensor>& tensors, const fs::path& file, int64_t data_start, int64_t size) {
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) { return std::pair(tensor.offset, tensor.bytes); });
  int64_t end = data_start;
  for (StoredTensor& tensor : tensors) {
    if (tensor.offset != end - data_start) {
      throw UserError(file.string(),
                      std::format("tensor '{}' starts at offset {}, but the data before it ends at {}", tensor.name,
                                  tensor.offset, end - data_start),
                      kGetAgain);
    }
    tensor.offset = end;
    end += tensor.bytes;
    if (end > size) refuse_cut_off(file, size, std::format("tensor '{}' ends at byte {}", tensor.name, end));
  }
  if (end < size) {
    throw UserError(file.string(), std::format("has {} bytes after its last tensor", size - end), kGetAgain);
  }
}

[[noreturn]] void refuse_folder_without_weights(const fs::path& folder) {
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.find("-of-") != std::string::npos && name.ends_with(".safetensors")) {
      throw UserError(folder.string(), std::format("has the shard {} but no {}", name, kShardIndexName),
                      "download that file from the model's repository");
    }
    if (name.starts_with("pytorch_model") || name.ends_with(".gguf")) {
      throw UserError(folder.string(), std::format("has {} but no {}", name, kWeightsName),
                      name.ends_with(".gguf") ? kUseOriginal : kConvert);
    }
  }
  throw UserError(
      folder.string(),
      error ? "cannot read: " + error.message() : std::format("has neither {} nor {}", kWeightsName, kShardIndexName),
      "name the folder that holds the model's config.json and weights");
}

// Reads the part of the file that spans the wanted rows of a view, and gathers their elements from it.
void read_strided(const StoredTensor& view, int64_t first_byte, std::span<std::byte> out) {
  const int64_t cols = view.shape.size() > 1 ? view.shape[1] : 1;
  const int64_t element = view.bytes / view.shape[0] / cols;
  const int64_t row_bytes = cols * element;
  const int64_t first_row = first_byte / row_bytes;
  const int64_t rows = (first_byte + std::ssize(out) + row_bytes - 1) / row_bytes - first_row;
  std::vector<std::byte> spanned((rows - 1) * view.row_stride + (cols - 1) * view.col_stride + element);
  Descriptor(view.file, O_RDONLY).read_at(view.offset + first_row * view.row_stride, spanned);
  const int64_t run = view.col_stride == element ? cols : 1;
  std::vector<std::byte> gathered(rows * row_bytes);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; col += run)
      std::copy_n(&spanned[row * view.row_stride + col * view.col_stride], run * element,
                  &gathered[row * row_bytes + col * element]);
  }
  std::copy_n(&gathered[first_byte % row_bytes], out.size(), out.data());
}

}  // namespace

void StoredTensor::read(int64_t first_byte, std::span<std::byte> out) const {
  DS_CHECK(first_byte >= 0 && std::ssize(out) <= bytes - first_byte);
  if (row_stride != 0 && !out.empty()) return read_strided(*this, first_byte, out);
  Descriptor(file, O_RDONLY).read_at(offset + first_byte, out);
}

void StoredTensor::read_columns(int64_t first_byte, std::span<std::byte> out) const {
  const int64_t rows = shape.at(0);
  const int64_t width = std::ssize(out) / rows;
  if (width == bytes / rows) return read(first_byte, out);
  DS_CHECK(row_stride == 0 && first_byte >= 0 && first_byte + width <= bytes / rows);
  const Descriptor in(file, O_RDONLY);
  for (int64_t row = 0; row < rows; ++row)
    in.read_at(offset + row * (bytes / rows) + first_byte, out.subspan(row * width, width));
}

void refuse_gguf_in(const fs::path& place) {
  std::error_code not_a_folder;
  bool has_gguf = place.extension() == ".gguf" && !fs::is_directory(place, not_a_folder);
  for (const auto& entry : fs::directory_iterator(place, not_a_folder)) has_gguf |= entry.path().extension() == ".gguf";
  if (has_gguf) throw UserError(place.string(), "holds a model in GGUF, which is not supported", kUseOriginal);
}

TensorFiles TensorFiles::open_file(const fs::path& file) {
  const Descriptor in(file, O_RDONLY);
  const std::string text = read_header_text(file, in);
  const Json header = parse_json(text, std::format("{}, header", file.string()));
  if (!header.is_object()) {
    throw UserError(file.string(), std::format("its header is a JSON {}, expected an object", header.type_name()),
                    kGetAgain);
  }
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadataKey) tensors.push_back(parse_entry(file, name, entry));
  }
  place_in_file(tensors, file, kLengthBytes + std::ssize(text), in.size());

  TensorFiles files;
  for (const StoredTensor& tensor : tensors) files.tensors_.emplace(tensor.name, tensor);
  for (const Json metadata = header.value(kMetadataKey, Json()); const auto& [key, value] : metadata.items()) {
    if (value.is_string()) files.metadata_[key] = value;
  }
  return files;
}

TensorFiles TensorFiles::open_model(const fs::path& folder) {
  const fs::path index = folder / kShardIndexName;
  if (!is_present(index)) {
    if (!is_present(folder / kWeightsName)) refuse_folder_without_weights(folder);
    return open_file(folder / kWeightsName);
  }
  const auto shards = read_shard_index(index);
  // Saving a sharded model again as one file deletes the shards, and leaves their index behind.
  const auto is_there = [&](const auto& shard) { return is_present(folder / shard.first); };
  if (std::ranges::none_of(shards, is_there) && is_present(folder / kWeightsName))
    return open_file(folder / kWeightsName);
  TensorFiles model;
  for (const auto& [shard_name, names] : shards) {
    const fs::path file = folder / shard_name;
    if (!is_present(file)) {
      throw UserError(file.string(),
                      std::format("is missing, but {} puts tensor '{}' in it", kShardIndexName, names[0]),
                      "finish the download, or copy this shard into the folder");
    }
    TensorFiles shard = open_file(file);
    for (const std::string& name : names) {
      const StoredTensor* tensor = shard.find(name);
      if (tensor == nullptr) {
        throw UserError(file.string(), std::format("lacks tensor '{}', which {} puts in it", name, kShardIndexName),
                        "the index and the shards come from different saves: download or save them all again");
      }
      model.tensors_.insert_or_assign(name, *tensor);
    }
    // As in transformers, a tensor that the index forgot still counts.
    model.tensors_.merge(shard.tensors_);
  }
  return model;
}

std::string TensorFiles::fingerprint() const {
  constexpr int64_t kSampleBytes = 4096;
  Digest all;
  for (const auto& [name, tensor] : tensors_) {
    std::vector<std::byte> sample(std::min(kSampleBytes, tensor.bytes));
    // A view's strides are ignored, since any bytes within its span will do.
    Descriptor(tensor.file, O_RDONLY).read_at(tensor.offset + (tensor.bytes - std::ssize(sample)) / 2, sample);
    all.add(name).add(sample);
  }
  return all.text();
}

std::vector<StoredTensor> TensorFiles::take_starting_with(std::string_view prefix) {
  std::vector<StoredTensor> taken;
  for (auto at = tensors_.lower_bound(prefix); at != tensors_.end() && at->first.starts_with(prefix);) {
    taken.push_back(std::move(at->second));
    at = tensors_.erase(at);
  }
  return taken;
}

const StoredTensor* TensorFiles::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

int64_t TensorHeading::bytes() const {
  const std::optional<int64_t> size = bytes_of(shape, bits_of(dtype).value());
  DS_CHECK(size && *size >= 0);
  return *size;
}

std::string safetensors_header(std::span<const TensorHeading> tensors, const Metadata& metadata) {
  Json header;
  header[kMetadataKey]["format"] = "pt";
  for (const auto& [key, value] : metadata) header[kMetadataKey][key] = value;
  int64_t end = 0;
  for (const TensorHeading& tensor : tensors) {
    DS_CHECK(!header.contains(tensor.name));
    header[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {end, end + tensor.bytes()}}};
    end += tensor.bytes();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

void write_safetensors(const fs::path& file, std::span<const TensorToWrite> tensors, const Metadata& metadata) {
  std::vector<TensorHeading> headings;
  headings.reserve(tensors.size());
  for (const TensorToWrite& tensor : tensors) headings.push_back({tensor.name, name_of(tensor.dtype), tensor.shape});
  const std::string header = safetensors_header(headings, metadata);
  AtomicFile out(file);
  out.write(std::as_bytes(std::span(header)));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::vector<std::byte> bytes = tensors[i].bytes();
    DS_CHECK(std::ssize(bytes) == headings[i].bytes());
    out.write(bytes);
  }
  out.commit();
}

}  // namespace draftsmith
