#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

namespace draftsmith {

// The first of `names` that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "");
// The same with `~/` expanded, which container and job files pass on as it is.
std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& otherwise);

std::filesystem::path user_cache_folder();

}  // namespace draftsmith
