#pragma once

#include "export/source.h"

namespace draftsmith {

// Returns whether a model's name is a hub id, and so may be published, unlike a local path.
bool is_on_hub(const std::string& name);

// Returns a model card in Markdown, with the Hugging Face hub's header. It states only what the drafter's files record.
std::string model_card(const ExportSource& source, const std::string& serving_script);

}  // namespace draftsmith
