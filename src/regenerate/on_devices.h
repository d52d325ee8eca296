#pragma once

#include "decode/drafter_source.h"
#include "regenerate/backlog.h"

namespace draftsmith {

// Runs one thread for each device. A device loads the whole target only once it has a prompt to answer.
void regenerate_on_devices(Backlog& backlog, std::span<const std::unique_ptr<Device>> devices,
                           const DecodeSettings& settings, const ChatModel& model,
                           const std::optional<DrafterSource>& drafter, const HubSettings& hub, Log& log);

}  // namespace draftsmith
