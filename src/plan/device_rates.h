#pragma once

#include <string>

#include "job/settings.h"
#include "ops/device.h"

namespace draftsmith {

// Holds the sustained rates of a device, per second.
struct DeviceRates {
  std::string whose;  // for messages
  double flops = 0;   // of a large matmul in the activations' type
  double fp8_flops = 0;
  double bytes = 0;  // read and written
  double link = 0;   // bytes from the host, if the device has a memory of its own

  // docs/performance.md has the method behind these.
  static DeviceRates of_h200() { return {"an H200", 690e12, 1285e12, 4.3e12, 55e9}; }
  // Times the device, for about two seconds on a GPU and less on a CPU.
  static DeviceRates measure(Device& device, DType activations);
  // Returns an H200's rates if the plan is for another machine or the CPU stands in for a card, and otherwise the
  // device's.
  static DeviceRates for_plan(Device& device, const TrainSettings& settings, DType activations) {
    const bool stands_in = (settings.dry_run && settings.gpu_bytes) || device.has_own_memory() != device.is_gpu();
    return stands_in ? of_h200() : measure(device, activations);
  }
};

}  // namespace draftsmith
