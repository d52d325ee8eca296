#include "io/digest.h"

#include <xxhash.h>

#include <format>

namespace draftsmith {

Digest::Digest() : state_(XXH3_createState(), XXH3_freeState) { XXH3_64bits_reset(state_.get()); }

void Digest::add_bytes(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t Digest::value() const { return XXH3_64bits_digest(state_.get()); }

std::string Digest::text() const { return std::format("{:016x}", value()); }

}  // namespace draftsmith
