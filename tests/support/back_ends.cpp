#include "support/back_ends.h"

#include <cmath>
#include <cstdlib>
#include <sstream>

#include "backend/cpu/cpu_device.h"
#include "backend/open_device.h"

namespace draftsmith::testing {

void OnEachBackEnd::SetUp() {
  std::ostringstream unread;
  Log log(unread);
  try {
    device_ = open_device(GetParam() == "cpu" ? "cpu" : "cuda", log, {.portable = GetParam() == "cuda_portable"});
  } catch (const UserError& error) {
    ASSERT_EQ(std::getenv("DRAFTSMITH_REQUIRE_GPU"), nullptr) << error.what();
    GTEST_SKIP() << error.what();
  }
}

std::unique_ptr<Device> open_cpu() { return std::make_unique<cpu::CpuDevice>(); }

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  DS_CHECK(actual.size() == expected.size() && !actual.empty());
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    difference += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  if (difference == 0) return 0;
  return std::isnan(difference) ? INFINITY : std::sqrt(difference / size);
}

}  // namespace draftsmith::testing
