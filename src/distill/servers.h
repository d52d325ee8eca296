#pragma once

#include "distill/request.h"
#include "export/serving.h"

namespace draftsmith {

// Returns the commands that serve a drafter on the server that --server names, or on all three. llama.cpp's is for the
// drafter's path with .gguf added.
std::vector<ServingCommand> commands_for_servers(const DistillSettings& settings, const TargetConfig& target,
                                                 const Speculation& speculation);

// Makes `line` train a drafter that the wanted servers load, and says their least versions. Throws UserError if the
// target or the user's own choices rule out the server that --server names.
// Returns whether it has replaced the recipe's architecture, which it does only if it `may_change` that.
bool keep_to_servers(CommandLine& line, const DistillRequest& request, const TargetConfig& target, bool may_change);

}  // namespace draftsmith
