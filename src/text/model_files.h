#pragma once

#include <filesystem>

#include "text/jinja/value.h"

namespace draftsmith {

// The JSON object in a file, or a UserError. Unlike read_json_file, it takes linear time on a large vocabulary.
jinja::Value read_json_object(const std::filesystem::path& file);
// Undefined where the file does not exist.
jinja::Value read_optional_json_object(const std::filesystem::path& file);

// `eos_token` and its like as strings, and any lists of further special tokens, by their names in the model's files.
jinja::Dict read_special_tokens(const std::filesystem::path& model_folder);

}  // namespace draftsmith
