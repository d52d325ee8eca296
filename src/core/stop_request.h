#pragma once

#include <atomic>

namespace draftsmith {

// Asks a run to save and stop. Safe in a signal handler.
struct StopRequest {
  // Set once there is progress to save. Until then a signal ends the program at once.
  std::atomic<bool> heeded = false;
  std::atomic<bool> made = false;
};

}  // namespace draftsmith
