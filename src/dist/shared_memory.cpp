#include "dist/shared_memory.h"

#include <sys/shm.h>

#include <cerrno>
#include <cstring>
#include <format>
#include <random>

#include "core/log.h"

namespace draftsmith {

// A System V segment is not limited by the size of /dev/shm, which containers keep small. Once it is marked as removed,
// it ends with its last process, however that ends.
HostBlock allocate_for_each_host(Device& device, Communicator& world, int64_t bytes) {
  constexpr int kForOwner = 0600;
  if (world.size() == 1 || device.in_dry_run()) return {device.allocate_host(bytes)};
  const key_t key = std::stoi(world.broadcast(std::to_string(1 + std::random_device()() % INT32_MAX)));
  int segment = shmget(key, bytes, IPC_CREAT | IPC_EXCL | kForOwner);  // NOLINT(hicpp-signed-bitwise)
  const bool has_created = segment >= 0;
  if (!has_created && errno == EEXIST) segment = shmget(key, bytes, kForOwner);
  void* address = segment >= 0 ? shmat(segment, nullptr, 0) : nullptr;
  if (address == nullptr || reinterpret_cast<intptr_t>(address) == -1) {
    throw UserError("the host",
                    std::format("cannot share {} of its memory among the ranks: {}",
                                format_bytes(static_cast<double>(bytes)), std::strerror(errno)),
                    "raise the limits kernel.shmmax and kernel.shmall with sysctl, or use one GPU");
  }
  const Memory attached(static_cast<std::byte*>(address), shmdt);
  world.barrier();
  if (has_created) shmctl(segment, IPC_RMID, nullptr);
  return {device.pin(attached, bytes), has_created};
}

}  // namespace draftsmith
