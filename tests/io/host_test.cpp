#include "io/host.h"

#include "support/files.h"

namespace draftsmith::testing {
namespace {

TEST(HostMemory, IsTheLeastThatTheHostAndEachGroupAboveLeave) {
  const TempFolder root;
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemFree: 1 kB\nMemAvailable: 500 kB\n");
  EXPECT_EQ(free_host_memory(root.path()), 512000);

  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "9000\n");
  root.write("sys/fs/cgroup/job/memory.current", "8000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(free_host_memory(root.path()), 4000);

  root.write("proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/job\n");
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000\n");
  root.write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "6000\n");
  root.write("sys/fs/cgroup/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  EXPECT_EQ(free_host_memory(root.path()), 1500);
}

}  // namespace
}  // namespace draftsmith::testing
