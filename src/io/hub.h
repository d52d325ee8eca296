#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "core/log.h"

namespace draftsmith {

// The commit that each hub id stands for. The first lookup of an id fixes it, so that one run never mixes two commits.
using HubCommits = std::map<std::string, std::string>;

// A hub id, with the revision that follows its @.
struct HubId {
  std::string repository;
  std::string revision = "main";

  // Returns nothing for text that is not OWNER/NAME, NAME, or either with @REVISION.
  static std::optional<HubId> parse(std::string_view text);
};

// A repository on the hub. A dataset's address and cache folder differ from those of a model with the same id.
struct HubRepository {
  std::string id;
  bool is_dataset = false;

  std::string path() const { return is_dataset ? "datasets/" + id : id; }
  std::string kind() const { return is_dataset ? "dataset" : "model"; }
};

struct HubSettings {
  std::string endpoint;
  std::filesystem::path cache;
  std::string token;
  std::string ca_bundle;
  bool offline = false;
  // A connection that stays silent for this long is dropped and tried again.
  std::chrono::seconds stall_timeout{30};
  // The pause before a retry doubles with each consecutive failure.
  std::chrono::milliseconds retry_pause{1000};

  // This is optional. It must not be shared between threads.
  HubCommits* commits = nullptr;

  static HubSettings from_environment();

  HubSettings pinned_to(HubCommits& pins) const {
    HubSettings pinned = *this;
    pinned.commits = &pins;
    return pinned;
  }
};

// A PEFT adapter has these files in place of a model's config and weights.
inline constexpr const char* kAdapterConfigName = "adapter_config.json";
inline constexpr const char* kAdapterWeightsName = "adapter_model.safetensors";

enum class ModelFiles : uint8_t { kWithoutWeights, kAll, kAdapter };

// Returns the folder that holds `model`, which is a folder itself or a Hugging Face id. Downloads what the cache lacks.
std::filesystem::path locate_model(const std::string& model, ModelFiles files, const HubSettings& hub, Log& log);

}  // namespace draftsmith
