#include "io/event_file.h"

#include <bit>
#include <format>

#include "core/stopwatch.h"

// A file is a series of records: a length, its checksum, an Event message of TensorBoard's event.proto, its checksum.
namespace draftsmith {
namespace {

constexpr std::string_view kNameEnd = ".draftsmith";

template <typename T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string masked_crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82f63b78U);
  }
  return raw(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string field(uint64_t number, int64_t value) { return varint(8 * number) + varint(value); }
std::string field(uint64_t number, double value) { return varint(8 * number + 1) + raw(value); }
std::string field(uint64_t number, float value) { return varint(8 * number + 5) + raw(value); }
std::string field(uint64_t number, const std::string& bytes) {
  return varint(8 * number + 2) + varint(bytes.size()) + bytes;
}

constexpr int kEventTime = 1, kEventStep = 2, kEventFileVersion = 3, kEventSummary = 5, kEventSessionLog = 7;
constexpr int kSummaryValue = 1, kValueTag = 1, kValueNumber = 2, kSessionStatus = 1;
constexpr int64_t kStatusStart = 1;

std::filesystem::path clear_for_new_file(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == kNameEnd) std::filesystem::remove(entry);
  }
  return folder / std::format("events.out.tfevents.{:.6f}{}", seconds_since_1970(), kNameEnd);
}

}  // namespace

EventFile::EventFile(const std::filesystem::path& folder) : out_(clear_for_new_file(folder), O_WRONLY | O_CREAT) {
  write_event(seconds_since_1970(), field(kEventFileVersion, "brain.Event:2"));
  write_event(seconds_since_1970(), field(kEventSessionLog, field(kSessionStatus, kStatusStart)));
}

void EventFile::add(int64_t step, double time, std::span<const Scalar> scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars)
    summary += field(kSummaryValue, field(kValueTag, tag) + field(kValueNumber, static_cast<float>(value)));
  write_event(time, field(kEventStep, step) + field(kEventSummary, summary));
}

void EventFile::write_event(double time, const std::string& fields) {
  const std::string event = field(kEventTime, time) + fields;
  const std::string length = raw<uint64_t>(event.size());
  const std::string record = length + masked_crc32c(length) + event + masked_crc32c(event);
  out_.write_at(size_, std::as_bytes(std::span(record)));
  size_ += std::ssize(record);
}

}  // namespace draftsmith
