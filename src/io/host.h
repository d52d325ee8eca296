#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace draftsmith {

std::string host_name();

// Returns the bytes that this process can still allocate without being killed, within the limits of its container or
// its Slurm job. `root` stands for / in tests.
int64_t free_host_memory(const std::filesystem::path& root = "/");
// Throws UserError unless the host has room for this much offloaded memory.
void refuse_small_host(int64_t bytes);

int64_t peak_resident_bytes();
// Returns the number of cores that this process may run on.
int usable_cores();

// Returns `path` if it exists, and otherwise its nearest ancestor that does.
std::filesystem::path nearest_present(const std::filesystem::path& path);
// Returns the free bytes of the disk that `folder` is on, or would be on if it were created.
int64_t free_disk_space(const std::filesystem::path& folder);

}  // namespace draftsmith
