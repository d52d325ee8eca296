#pragma once

#include <filesystem>
#include <vector>

#include "core/log.h"
#include "io/hub.h"

namespace draftsmith {

// Returns the values of --data, with each folder replaced by the data files in and below it, in order of name, and each
// hub dataset by its downloaded files.
// `output` is the command's own output, which is left out when a folder is listed.
std::vector<std::filesystem::path> list_data_files(const std::vector<std::filesystem::path>& given,
                                                   const std::filesystem::path& output, const HubSettings& hub,
                                                   Log& log);

}  // namespace draftsmith
