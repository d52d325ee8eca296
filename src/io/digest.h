#pragma once

#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace draftsmith {

// The 64-bit XXH3 of all that is added, in hexadecimal. It finds accidents, not forgery.
class Digest {
 public:
  Digest();

  template <std::ranges::contiguous_range Values>
  Digest& add(const Values& values) {
    add_bytes(std::as_bytes(std::span(values)));
    return *this;
  }
  uint64_t value() const;
  std::string text() const;

 private:
  void add_bytes(std::span<const std::byte> bytes);

  std::shared_ptr<XXH3_state_s> state_;
};

template <std::ranges::contiguous_range Values>
std::string digest(const Values& values) {
  return Digest().add(values).text();
}

}  // namespace draftsmith
