#pragma once

#include <fcntl.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace draftsmith {

// An open file. Every failure is a UserError that names it.
class Descriptor {
 public:
  // `flags` are open(2)'s.
  Descriptor(std::filesystem::path file, int flags);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return descriptor_; }
  int64_t size() const;
  // Fills all of `out`.
  void read_at(int64_t offset, std::span<std::byte> out) const;
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void truncate(int64_t size);
  void sync();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path file_;
  bool writing_;
  int descriptor_;
};

}  // namespace draftsmith
