#pragma once

#include "export/source.h"

namespace draftsmith {

// Markdown, with the Hugging Face hub's header. It claims only what the drafter's own files record.
std::string model_card(const ExportSource& source, const std::string& serving_script);

}  // namespace draftsmith
