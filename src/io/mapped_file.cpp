#include "io/mapped_file.h"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "io/descriptor.h"

namespace draftsmith {

MappedFile::MappedFile(const std::filesystem::path& file) {
  const Descriptor in(file, O_RDONLY);
  const auto size = static_cast<size_t>(in.size());
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, in.get(), 0);
  if (address == MAP_FAILED) {
    throw UserError(file.string(), "cannot map it into memory: " + std::generic_category().message(errno),
                    "keep it on an ordinary file system");
  }
  bytes_ = {static_cast<std::byte*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

void MappedFile::release_pages() const { madvise(bytes_.data(), bytes_.size(), MADV_DONTNEED); }

}  // namespace draftsmith
