#pragma once

#include <memory>
#include <string_view>

#include "backend/kernel_settings.h"
#include "core/log.h"
#include "ops/device.h"

namespace draftsmith {

// `name` is auto, cpu, cuda or cuda:N. Logs which device it took. Only auto ever falls back, and it says why.
std::unique_ptr<Device> open_device(std::string_view name, Log& log, const KernelSettings& kernels = {},
                                    int ranks_on_host = 1);

}  // namespace draftsmith
