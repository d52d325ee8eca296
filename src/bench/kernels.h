#pragma once

#include <string>
#include <vector>

#include "bench/workload.h"
#include "model/precision.h"

namespace draftsmith {

struct KernelTime {
  std::string name;
  double seconds = 0;  // the median
  // The least that the mathematics needs.
  double flops = 0;
  double bytes = 0;
};

// Times one layer's worth of each operation that is not a plain matrix product, on random inputs.
std::vector<KernelTime> benchmark_kernels(Device& device, const TargetConfig& target, const Precision& precision,
                                          const Workload& workload, uint64_t seed);

}  // namespace draftsmith
