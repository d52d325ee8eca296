#include "data/token_cache.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <format>
#include <nlohmann/json.hpp>

#include "core/tensor.h"
#include "io/descriptor.h"

namespace draftsmith {
namespace {

constexpr uint64_t kTokenFormat = 1;
constexpr std::array<char, 8> kTokenMagic{'D', 'S', 'T', 'O', 'K', 'E', 'N', 'S'};

struct FileStart {
  std::array<char, 8> magic = kTokenMagic;
  uint64_t format = kTokenFormat;
};
// This header is followed by the sample's tokens, its loss mask, and zeros up to a multiple of 8 bytes.
struct SampleStart {
  uint64_t conversation;
  int64_t line;
  int32_t file;
  int32_t length;
};
struct FileEnd {
  uint64_t summary_bytes;
  uint64_t checksum;  // covers all earlier bytes of the file
};

size_t padded_bytes(int64_t length) { return round_up(5 * length, 8); }

template <typename T>
T read_struct(std::span<const std::byte> bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(T));
  return value;
}

bool is_sound(const SampleView& sample, int64_t vocabulary_size) {
  uint32_t highest_id = 0;
  uint8_t flags = 0;
  for (const int32_t token : sample.tokens) highest_id = std::max(highest_id, static_cast<uint32_t>(token));
  for (const uint8_t flag : sample.loss_mask) flags |= flag;
  return highest_id < vocabulary_size && flags == 1 && sample.file >= 0;
}

}  // namespace

TokenCache::TokenCache(const std::filesystem::path& file, int64_t vocabulary_size) : file_(file) {
  constexpr size_t kBytesHeld = size_t{64} << 20U;
  const auto require = [&](bool sound, std::string_view fault) {
    if (!sound) throw UserError(file.string(), std::format("is damaged: {}", fault), "delete it, and make it again");
  };
  std::span<const std::byte> rest = file_.bytes();
  require(rest.size() >= sizeof(FileStart) + sizeof(FileEnd), "it is cut off");
  const auto start = read_struct<FileStart>(rest);
  require(start.magic == kTokenMagic, "it does not start as a token cache does");
  if (start.format != kTokenFormat) {
    throw UserError(file.string(), std::format("has format {}, and this program knows {}", start.format, kTokenFormat),
                    "use the Draftsmith that wrote it, or a newer one");
  }
  Digest checksum;
  checksum.add(rest.first(sizeof(FileStart)));
  const auto end = read_struct<FileEnd>(rest.last(sizeof(FileEnd)));
  rest = rest.subspan(sizeof(FileStart), rest.size() - sizeof(FileStart) - sizeof(FileEnd));
  require(end.summary_bytes <= rest.size(), "it is cut off");
  const std::span<const std::byte> summary = rest.last(end.summary_bytes);
  rest = rest.first(rest.size() - summary.size());

  Digest fingerprint;
  std::map<int64_t, int64_t> lengths;
  for (size_t held = 0; !rest.empty();) {
    require(rest.size() >= sizeof(SampleStart), "a sample is cut off");
    const auto head = read_struct<SampleStart>(rest);
    const size_t bytes = sizeof(head) + padded_bytes(head.length);
    require(head.length > 0 && head.length <= (1 << 20) && bytes <= rest.size(), "a sample has an impossible length");
    const auto* tokens = reinterpret_cast<const int32_t*>(rest.data() + sizeof(head));
    const auto* mask = reinterpret_cast<const uint8_t*>(tokens + head.length);
    SampleView& sample =
        samples_.emplace_back(std::span(tokens, head.length), std::span(mask, head.length), head.conversation);
    sample.number = std::ssize(samples_) - 1;
    sample.file = head.file;
    sample.line = head.line;
    require(is_sound(sample, vocabulary_size), "a sample has an impossible token or mask");
    ++lengths[head.length];
    checksum.add(rest.first(bytes));
    fingerprint.add_as<uint64_t>(head.conversation).add_as<uint64_t>(sample.tokens.size());
    fingerprint.add(sample.tokens).add(sample.loss_mask);
    rest = rest.subspan(bytes);
    if ((held + bytes) / kBytesHeld > held / kBytesHeld) file_.release_pages();
    held += bytes;
  }
  require(checksum.add(summary).add_as<uint64_t>(end.summary_bytes).value() == end.checksum, "its checksum is wrong");
  fingerprint_ = fingerprint.text();
  try {
    summary_ = DataSummary::from_json(
        parse_json({reinterpret_cast<const char*>(summary.data()), summary.size()}, file.string()));
  } catch (const Json::exception& error) {
    require(false, error.what());
  }
  require(!samples_.empty() && summary_.lengths == lengths, "its summary is not of its samples");
}

void for_each_cached_sample(const std::filesystem::path& file, int64_t count,
                            const std::function<void(const SampleView&)>& visit) {
  const Descriptor in(file, O_RDONLY);
  int64_t offset = sizeof(FileStart);
  std::vector<int32_t> body;
  for (int64_t number = 0; number < count; ++number) {
    SampleStart head{};
    in.read_at(offset, std::as_writable_bytes(std::span(&head, 1)));
    body.resize(padded_bytes(head.length) / sizeof(int32_t));
    in.read_at(offset + int64_t{sizeof(head)}, std::as_writable_bytes(std::span(body)));
    offset += static_cast<int64_t>(sizeof(head) + padded_bytes(head.length));
    const auto* mask = reinterpret_cast<const uint8_t*>(&body[head.length]);
    SampleView sample{std::span(body).first(head.length), std::span(mask, head.length), head.conversation};
    sample.number = number;
    sample.file = head.file;
    sample.line = head.line;
    visit(sample);
  }
}

TokenCacheWriter::TokenCacheWriter(std::filesystem::path file) : out_(std::move(file)) {
  put<FileStart>(std::array{FileStart{}});
}

template <typename T>
void TokenCacheWriter::put(std::span<const T> values) {
  buffer_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void TokenCacheWriter::flush() {
  checksum_.add(buffer_);
  out_.write(std::as_bytes(std::span(buffer_)));
  buffer_.clear();
}

void TokenCacheWriter::add(const RowResult& row) {
  for (const Sample& sample : row.samples) add(sample, row.file, row.line);
}

void TokenCacheWriter::add(const Sample& sample, int64_t file, int64_t line) {
  const auto length = static_cast<int32_t>(sample.tokens.size());
  put<SampleStart>(std::array{SampleStart{sample.conversation, line, static_cast<int32_t>(file), length}});
  put<int32_t>(sample.tokens);
  put<uint8_t>(sample.loss_mask);
  buffer_.append(padded_bytes(length) - 5 * sample.tokens.size(), '\0');
  if (buffer_.size() >= size_t{4} << 20U) flush();
}

void TokenCacheWriter::commit(const DataSummary& summary) {
  const std::string text = json_text(summary.to_json());
  put<char>(text);
  put<uint64_t>(std::array{text.size()});
  flush();
  put<uint64_t>(std::array{checksum_.value()});
  flush();
  out_.commit();
}

}  // namespace draftsmith
