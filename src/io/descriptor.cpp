#include "io/descriptor.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <format>
#include <system_error>

#include "core/error.h"

namespace draftsmith {

Descriptor::Descriptor(std::filesystem::path file, int flags)
    : file_(std::move(file)),
      writing_((flags & O_ACCMODE) != O_RDONLY),
      descriptor_(open(file_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail();
}

Descriptor::~Descriptor() { close(descriptor_); }

int64_t Descriptor::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail();
  return status.st_size;
}

void Descriptor::read_at(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    if (count == 0) {
      throw UserError(file_.string(), std::format("was cut off while in use: it ends before byte {}", offset),
                      "let whatever is writing it finish, then run again");
    }
    offset += count;
    out = out.subspan(count);
  }
}

void Descriptor::write_at(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void Descriptor::truncate(int64_t size) {
  if (ftruncate(descriptor_, size) != 0) fail();
}

void Descriptor::sync() {
  if (fsync(descriptor_) != 0) fail();
}

void Descriptor::fail() const {
  const std::string cause = std::generic_category().message(errno);
  if (writing_) {
    throw UserError(file_.string(), "cannot write: " + cause,
                    "free some disk space, or choose a folder that you may write to");
  }
  throw UserError(file_.string(), "cannot read: " + cause, "check the path and its permissions");
}

}  // namespace draftsmith
