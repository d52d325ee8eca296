#pragma once

#include <filesystem>
#include <vector>

#include "core/log.h"

namespace draftsmith {

// The values of --data, with each folder replaced by the data files in and below it, in order of name.
// `output` is the command's own, and is not taken from a folder.
std::vector<std::filesystem::path> list_data_files(const std::vector<std::filesystem::path>& given,
                                                   const std::filesystem::path& output, Log& log);

}  // namespace draftsmith
