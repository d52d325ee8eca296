#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace draftsmith {

std::string host_name();

// What this process can still take without being killed, within the limits of its container or its Slurm job.
// `root` stands for / in tests.
int64_t free_host_memory(const std::filesystem::path& root = "/");

int64_t peak_resident_bytes();
// Those that this process may run on.
int usable_cores();

// `path`, or the nearest above it that exists.
std::filesystem::path nearest_present(const std::filesystem::path& path);
// Of the disk that `folder` is on, or would be on if it were made.
int64_t free_disk_space(const std::filesystem::path& folder);

}  // namespace draftsmith
