#pragma once

#include <gmock/gmock.h>

#include "doctor/scenarios.h"
#include "support/back_ends.h"

namespace draftsmith::testing {

using namespace doctor;  // NOLINT(google-build-using-namespace): the operations' tests are written in its terms

inline void compare_with_reference(Device& device, const Scenario& scenario, DType reference = DType::kF32) {
  EXPECT_THAT(find_faults(device, scenario, reference), ::testing::IsEmpty());
}

}  // namespace draftsmith::testing
