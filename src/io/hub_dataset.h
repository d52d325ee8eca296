#pragma once

#include <vector>
#include "io/hub.h"

namespace draftsmith {

// Returns the files of hf://datasets/OWNER/NAME, and downloads those that the cache lacks. The id may be followed by
// @REVISION, and then by either /PATH or :CONFIG:SPLIT, where one of the two may be left out.
std::vector<std::filesystem::path> locate_dataset(const std::string& text, const HubSettings& hub, Log& log);

}  // namespace draftsmith
