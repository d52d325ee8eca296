#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/drafter/config.h"

// The shell commands that serve a drafter. `target` is a folder or a hub id.
namespace draftsmith {

struct ServingCommand {
  std::string server;
  std::string command;
  std::string note;  // may be empty
};

// For a drafter in the z-lab layout; vLLM also takes that of speculators.
ServingCommand vllm_command(const std::string& target, const std::filesystem::path& drafter,
                            const DrafterConfig& config);
ServingCommand sglang_command(const std::string& target, const std::filesystem::path& drafter,
                              const DrafterConfig& config);
ServingCommand llama_cpp_command(const std::filesystem::path& gguf, const DrafterConfig& config);

// Lines for a shell, with the servers' names and the notes as comments. No newline ends them.
std::string as_script(const std::vector<ServingCommand>& commands);

// All three, for a drafter in the z-lab layout, with the export that llama.cpp needs.
std::string serving_commands(const std::string& target, const std::filesystem::path& drafter,
                             const DrafterConfig& config);

}  // namespace draftsmith
