#pragma once

#include "dist/communicator.h"

namespace draftsmith {

// Allocates pinned memory of which the ranks of each host share one copy. This call is collective.
HostBlock allocate_for_each_host(Device& device, Communicator& world, int64_t bytes);

}  // namespace draftsmith
