#include "io/host.h"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <format>
#include <fstream>
#include <optional>
#include <sstream>

#include "core/error.h"
#include "core/log.h"
#include "io/files.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;

// Reads a number from a file of "key number" lines or, if there is no key, from a file of one number.
std::optional<int64_t> read_number(const fs::path& file, std::string_view key = {}) {
  std::ifstream in(file);
  for (std::string word; !key.empty() && word != key && in >> word;) {
  }
  int64_t value = 0;
  return in >> value ? std::optional(value) : std::nullopt;
}

// A control group is also charged for cached files. They count as free, since the kernel drops them before it kills.
int64_t room_in_group(const fs::path& group, bool version_1) {
  const auto limit = read_number(group / (version_1 ? "memory.limit_in_bytes" : "memory.max"));
  if (!limit) return INT64_MAX;
  int64_t used = read_number(group / (version_1 ? "memory.usage_in_bytes" : "memory.current")).value_or(0);
  for (const std::string cached : {"active_file", "inactive_file"})
    used -= read_number(group / "memory.stat", (version_1 ? "total_" : "") + cached).value_or(0);
  return *limit - std::max<int64_t>(used, 0);
}

}  // namespace

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

int64_t free_host_memory(const fs::path& root) {
  int64_t room = read_number(root / "proc/meminfo", "MemAvailable:").value_or(INT64_MAX / 1024) * 1024;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controller, path;
       std::getline(groups, id, ':') && std::getline(groups, controller, ':') && std::getline(groups, path);) {
    if (!controller.empty() && controller != "memory") continue;
    fs::path group = root / "sys/fs/cgroup" / controller;
    room = std::min(room, room_in_group(group, !controller.empty()));
    for (const fs::path& part : fs::path(path).relative_path())
      room = std::min(room, room_in_group(group /= part, !controller.empty()));
  }
  return room;
}

void refuse_small_host(int64_t bytes) {
  const int64_t free = free_host_memory();
  if (bytes <= free) return;
  throw UserError("the host",
                  std::format("what the device has no room for needs {} of the host's memory, and {} is free",
                              format_bytes(static_cast<double>(bytes)), format_bytes(static_cast<double>(free))),
                  "free some of the host's memory, or use a host or a device with more");
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

// getrusage() would give the peak of the process that started this one, if that was higher.
int64_t peak_resident_bytes() { return read_number("/proc/self/status", "VmHWM:").value_or(0) * 1024; }

fs::path nearest_present(const fs::path& path) {
  fs::path present = fs::absolute(path);
  while (!is_present(present)) present = present.parent_path();
  return present;
}

int64_t free_disk_space(const fs::path& folder) {
  return static_cast<int64_t>(std::min<uintmax_t>(fs::space(nearest_present(folder)).available, INT64_MAX / 2));
}

}  // namespace draftsmith
