#pragma once

#include <string>

#include "ops/device.h"

namespace draftsmith {

// Holds the sustained rates of a device, per second.
struct DeviceRates {
  std::string whose;  // for messages
  double flops = 0;   // of a large matmul in the activations' type
  double fp8_flops = 0;
  double bytes = 0;  // read and written

  // docs/performance.md has the method behind these.
  static DeviceRates of_h200() { return {"an H200", 690e12, 1285e12, 4.3e12}; }
  // Times the device, for about two seconds on a GPU and less on a CPU.
  static DeviceRates measure(Device& device, DType activations);
};

}  // namespace draftsmith
