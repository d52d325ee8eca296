#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/device.h"

namespace draftsmith {

struct OperationTime {
  std::string name;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
};

// Of each kind of operation in `work`, slowest first. `prefix` is asked as each one is queued.
std::vector<OperationTime> profile_operations(Device& device, const std::function<std::string()>& prefix,
                                              const std::function<void()>& work);

}  // namespace draftsmith
