#include <fcntl.h>

#include <format>
#include <random>
#include <utility>

#include "io/environment.h"
#include "io/scratch_file.h"

namespace draftsmith {

ScratchFile::ScratchFile() {
  const std::filesystem::path name =
      path_variable({"TMPDIR"}, "/tmp") / std::format("draftsmith-{:08x}", std::random_device()());
  file_ = std::make_unique<Descriptor>(name, O_RDWR | O_CREAT | O_EXCL);
  std::filesystem::remove(name);
}

int64_t ScratchFile::append(std::span<const std::byte> bytes) {
  file_->write_at(size_, bytes);
  return std::exchange(size_, size_ + std::ssize(bytes));
}

}  // namespace draftsmith
