#pragma once

// Source files include <nlohmann/json.hpp> themselves; it is too slow to compile for a header.
#include <nlohmann/json_fwd.hpp>

namespace draftsmith {

// Key order matters: chat templates print objects.
using Json = nlohmann::ordered_json;

}  // namespace draftsmith
