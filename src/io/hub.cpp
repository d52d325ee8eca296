#include "io/hub.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <format>
#include <optional>
#include <vector>

#include "core/error.h"
#include "io/files.h"
#include "io/hub_cache.h"
#include "io/hub_client.h"
#include "io/hub_download.h"
#include "io/safetensors.h"
#include "io/sha256.h"
#include "io/shard_index.h"

namespace draftsmith {
namespace {

namespace fs = std::filesystem;
using State = RemoteFile::State;

constexpr std::array kOptionalNames = {
    "generation_config.json", "hf_quant_config.json",  "quantize_config.json",
    "tokenizer.json",         "tokenizer_config.json", "special_tokens_map.json",
    "chat_template.jinja",    "chat_template.json",    "additional_chat_templates/tool_use.jinja"};

const char* config_name(ModelFiles files) { return files == ModelFiles::kAdapter ? kAdapterConfigName : "config.json"; }

// A model id is NAME or OWNER/NAME.
bool is_model_id(std::string_view text) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  const auto is_name = [&](std::string_view name) {
    return !name.empty() && name[0] != '.' && name[0] != '-' && std::ranges::all_of(name, allowed) &&
           name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
  };
  const size_t slash = text.find('/');
  return is_name(text.substr(0, slash)) && (slash == std::string_view::npos || is_name(text.substr(slash + 1)));
}

std::vector<std::string> weight_names(const fs::path& snapshot, ModelFiles files) {
  if (files == ModelFiles::kWithoutWeights) return {};
  if (files == ModelFiles::kAdapter) return {kAdapterWeightsName};
  if (!is_present(snapshot / kShardIndexName)) return {std::string(kWeightsName)};
  std::vector<std::string> names;
  for (const auto& shard : read_shard_index(snapshot / kShardIndexName)) names.push_back(shard.first);
  return names;
}

// Returns the name of a file that the cached snapshot needs and lacks, if there is one.
std::optional<std::string> missing_from_cache(const HubCache& cache, const std::string& revision, ModelFiles files) {
  const auto commit = cache.commit_of(revision);
  if (!commit || !is_present(cache.snapshot(*commit) / config_name(files))) return config_name(files);
  for (const std::string& name : weight_names(cache.snapshot(*commit), files)) {
    if (!is_present(cache.snapshot(*commit) / name)) return name;
  }
  return std::nullopt;
}

// Brings a revision's snapshot into the cache. Every file comes from that one commit.
fs::path download_model(const HubId& id, ModelFiles files, int first_attempts, const HubSettings& hub, Log& log) {
  const std::string& model = id.repository;
  const HubCache cache(hub.cache, {model});
  HubClient client(hub, {model}, log);
  const RemoteFile config = client.describe(id.revision, config_name(files), first_attempts);
  if (config.state == State::kNotServed) client.refuse_unknown_repository();
  if (config.state == State::kAbsent) {
    throw UserError(model, std::format("has no {} on the hub", config_name(files)),
                    files == ModelFiles::kAdapter ? "name an adapter that PEFT saved; a merged model is a --target"
                                                  : "name a model in the transformers layout, not a GGUF repository; "
                                                    "an adapter goes in --adapter, beside its base model");
  }
  SnapshotDownload download(model, cache, client, config.commit, log);
  const fs::path snapshot = cache.snapshot(config.commit);
  download.want(config);
  for (const char* name : kOptionalNames) download.want(name);
  if (files == ModelFiles::kAdapter && !download.want(kAdapterWeightsName)) {
    throw UserError(model, std::format("has no {} on the hub", kAdapterWeightsName),
                    "load the adapter with PEFT and save it again, which writes that file");
  }
  if (files == ModelFiles::kAll) {
    const bool sharded = download.want(std::string(kShardIndexName));
    download.fetch_wanted();
    for (const std::string& name : weight_names(snapshot, files)) {
      if (download.want(name)) continue;
      if (sharded) {
        throw UserError(model, std::format("lacks {} on the hub, which its {} names", name, kShardIndexName),
                        "wait for its upload to finish, or tell its owner");
      }
      throw UserError(
          model, std::format("has neither {} nor {} on the hub", kWeightsName, kShardIndexName),
          "choose a copy with safetensors weights, not GGUF, or make one with transformers' save_pretrained");
    }
  }
  download.fetch_wanted();
  // The ref is updated last, so that an interrupted update leaves the previous snapshot in use.
  cache.set_commit(id.revision, config.commit);
  return snapshot;
}

fs::path locate_on_hub(const HubId& id, ModelFiles files, const HubSettings& hub, Log& log) {
  const std::string& model = id.repository;
  const HubCache cache(hub.cache, {model});
  const auto missing = missing_from_cache(cache, id.revision, files);
  fs::path cached = cache.snapshot(cache.commit_of(id.revision).value_or(""));
  if (hub.offline) {
    if (!missing) return cached;
    throw UserError(model,
                    std::format("is no folder here, HF_HUB_OFFLINE is set, and the cache {} lacks its {}",
                                hub.cache.string(), *missing),
                    "check the path or id, or unset HF_HUB_OFFLINE to download it");
  }
  try {
    // If a complete copy is cached, it is not worth retrying a hub that is down.
    return download_model(id, files, missing ? HubClient::kAttempts : 1, hub, log);
  } catch (const HubError& error) {
    if (missing) throw;
    const std::string_view message = error.what();
    log.warn(std::format("{}; using the cached copy in {}", message.substr(0, message.find('\n')), cached.string()));
    return cached;
  } catch (const fs::filesystem_error& error) {
    throw UserError(error.path1().string(), std::format("cannot write to the model cache: {}", error.code().message()),
                    "point HF_HOME at a folder that you may write to, on a file system with symbolic links");
  }
}

}  // namespace

std::optional<HubId> HubId::parse(std::string_view text) {
  const size_t at = text.find('@');
  HubId id{std::string(text.substr(0, at))};
  if (at != std::string_view::npos) id.revision = text.substr(at + 1);
  // A revision such as refs/pr/1 becomes a path in the cache, so it may not lead out of it.
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-.+/").find(static_cast<char>(c)) != std::string_view::npos;
  };
  const bool is_sound = !id.revision.empty() && id.revision[0] != '/' && id.revision.find("..") == std::string::npos &&
                        std::ranges::all_of(id.revision, is_allowed);
  return is_sound && is_model_id(id.repository) ? std::optional(id) : std::nullopt;
}

fs::path locate_model(const std::string& model, ModelFiles files, const HubSettings& hub, Log& log) {
  if (is_present(model)) {
    if (fs::is_directory(model)) return model;
    refuse_gguf_in(model);
    throw UserError(model, "is a file, expected a model's folder",
                    std::format("name the folder that holds {} and the weights", config_name(files)));
  }
  std::optional<HubId> id = HubId::parse(model);
  if (!id) {
    throw UserError(
        model, "is neither a folder nor a Hugging Face id",
        "check the path, or give an id such as HuggingFaceTB/SmolLM2-135M-Instruct, with any @REVISION after it");
  }
  if (hub.commits != nullptr && hub.commits->contains(model) && is_hex(hub.commits->at(model), 40))
    id->revision = hub.commits->at(model);
  fs::path snapshot = locate_on_hub(*id, files, hub, log);
  if (hub.commits != nullptr) (*hub.commits)[model] = snapshot.filename();
  return snapshot;
}

}  // namespace draftsmith
