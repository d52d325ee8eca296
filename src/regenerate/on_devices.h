#pragma once

#include "regenerate/backlog.h"

namespace draftsmith {

// Each device loads the whole target, once it has a prompt, and answers on a thread of its own.
void regenerate_on_devices(Backlog& backlog, std::span<const std::unique_ptr<Device>> devices,
                           const DecodeSettings& settings, const ChatModel& model, const HubSettings& hub, Log& log);

}  // namespace draftsmith
