#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "io/descriptor.h"

namespace draftsmith {

// Holds bytes in a file of the temporary folder. The file has no name, so it goes when its process does.
class ScratchFile {
 public:
  ScratchFile();

  // Returns the offset of the bytes.
  int64_t append(std::span<const std::byte> bytes);
  void read(int64_t offset, std::span<std::byte> out) const { file_->read_at(offset, out); }

 private:
  std::unique_ptr<Descriptor> file_;
  int64_t size_ = 0;
};

}  // namespace draftsmith
