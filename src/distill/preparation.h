#pragma once

#include "distill/folder.h"
#include "distill/forecast.h"

namespace draftsmith {

// Checks the machine, reads the data, decides which answers to replace, and writes the later stages' input files. A job
// that has done so already only has its data and settings compared. The record's "data" then holds the outcome.
void prepare_data(const DistillRequest& request, const ChatModel& model, const CommandLine& train_line,
                  DistillFolder& folder);

// Returns what --dry-run prints, as text and as JSON.
std::pair<std::string, Json> plan_stages(const DistillRequest& request, const ChatModel& model,
                                         const CommandLine& train_line);

}  // namespace draftsmith
