#pragma once

#include <string>
#include <vector>

#include "bench/routing.h"
#include "bench/workload.h"
#include "model/precision.h"

namespace draftsmith {

struct KernelTime {
  std::string name;
  double seconds = 0;  // the median
  // These counts are the algorithm's minimum, whatever extra work a kernel does.
  double flops = 0;
  double bytes = 0;
  ExpertLoad load;  // for routed experts
};

// Times each operation of one layer, other than the plain matmuls, on random inputs.
std::vector<KernelTime> benchmark_kernels(Device& device, const TargetConfig& target, const Precision& precision,
                                          const Workload& workload, uint64_t seed);

}  // namespace draftsmith
