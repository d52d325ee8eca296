#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/drafter/config.h"
#include "model/target/config.h"

// These functions return the shell commands that serve a drafter.
namespace draftsmith {

struct ServedTarget {
  std::string name;  // a folder or a hub id
  TargetConfig config;
  // The drafter was trained with an adapter. Commands then name a placeholder for the model that has it merged in.
  bool needs_merge = false;
};

struct ServingCommand {
  std::string server;
  std::string command;             // empty if the server cannot serve this target
  std::vector<std::string> notes;  // The first gives the server's least version, or says that it cannot.
};

// Says what a server is to draft with.
struct Speculation {
  std::optional<DrafterConfig> config;  // empty for the target's MTP head
  std::filesystem::path drafter;
  int32_t draft_tokens = 0;
  bool samples_drafts = false;

  // Drafts a whole block greedily.
  static Speculation of(const std::filesystem::path& drafter, const DrafterConfig& config) {
    return {config, drafter, config.draft_tokens()};
  }
};

// The drafter must be in the z-lab layout. vLLM also accepts the speculators layout.
ServingCommand vllm_command(const ServedTarget& target, const Speculation& speculation);
ServingCommand sglang_command(const ServedTarget& target, const Speculation& speculation);
// The drafter must be a GGUF file.
ServingCommand llama_cpp_command(const ServedTarget& target, const Speculation& speculation);

// Returns the commands as a shell script, with the servers' names and the notes as comments. It has no final newline.
std::string as_script(const std::vector<ServingCommand>& commands);

// Returns a script that serves a z-lab drafter on all three servers, including the GGUF export that llama.cpp needs.
std::string serving_commands(const ServedTarget& target, const Speculation& speculation);

}  // namespace draftsmith
