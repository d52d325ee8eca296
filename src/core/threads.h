#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <vector>

namespace draftsmith {

// Calls work(index) on each of `count` threads, and waits for all. The first failure sets `has_failed`, which tells the
// others to stop, and is rethrown. Later failures are dropped, since they follow from it.
inline void run_on_threads(int64_t count, std::atomic<bool>& has_failed, const std::function<void(int64_t)>& work) {
  std::vector<std::future<void>> workers;
  workers.reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    workers.push_back(std::async(std::launch::async, [&, index] {
      try {
        work(index);
      } catch (...) {
        if (!has_failed.exchange(true)) throw;
      }
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace draftsmith
