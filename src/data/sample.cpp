#include "data/sample.h"

#include <cstring>

#include "core/error.h"

namespace draftsmith {
namespace {

// Calls `visit` with the bytes of each field that follows the length.
template <typename SampleType, typename Visit>
void for_each_field(SampleType& sample, const Visit& visit) {
  visit(sample.tokens.data(), sample.tokens.size() * sizeof(int32_t));
  visit(sample.supervised.data(), sample.supervised.size());
  visit(&sample.conversation, sizeof(sample.conversation));
  visit(&sample.file, sizeof(sample.file));
  visit(&sample.line, sizeof(sample.line));
}

}  // namespace

std::string encode_samples(std::span<const Sample> samples) {
  std::string bytes;
  const auto put = [&](const void* field, size_t size) { bytes.append(static_cast<const char*>(field), size); };
  for (const Sample& sample : samples) {
    const size_t length = sample.tokens.size();
    put(&length, sizeof(length));
    for_each_field(sample, put);
  }
  return bytes;
}

void decode_samples(std::string_view bytes, std::span<Sample> samples) {
  const auto get = [&](void* field, size_t size) {
    DS_CHECK(size <= bytes.size());
    std::memcpy(field, bytes.data(), size);
    bytes.remove_prefix(size);
  };
  for (Sample& sample : samples) {
    size_t length = 0;
    get(&length, sizeof(length));
    sample.tokens.resize(length);
    sample.supervised.resize(length);
    for_each_field(sample, get);
  }
}

}  // namespace draftsmith
