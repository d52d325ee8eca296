#pragma once

#include <filesystem>

#include "model/drafter/parameters.h"

// A drafter on disk, in the layout of the dflash package: config.json and a BF16 model.safetensors.
namespace draftsmith {

// Refuses a drafter that does not fit the target, or that has a setting which the passes here would ignore.
DrafterConfig read_drafter_config(const std::filesystem::path& folder, const TargetConfig& target);

// Gives a device tensor's bytes, perhaps from a copy that was taken earlier.
using TensorReader = std::function<std::vector<std::byte>(const Tensor&)>;

// A drafter of the same config that the folder holds stays whole until the new one is.
void export_drafter(const DrafterParameters& parameters, const std::filesystem::path& folder, const TensorReader& read,
                    const Metadata& metadata);
void export_drafter(const DrafterParameters& parameters, const std::filesystem::path& folder);

}  // namespace draftsmith
