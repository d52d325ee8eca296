#include "data/feature_manifest.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/digest.h"
#include "io/files.h"

namespace draftsmith {
namespace {

constexpr std::string_view kFeatureFormat = "draftsmith-features";
constexpr int64_t kFeatureVersion = 1;

std::string dtype_flag(const FeatureShape& shape) { return shape.has_scales() ? "fp8" : "bf16"; }

// Returns the manifest that `json` describes, or nothing if one of its sizes is impossible.
std::optional<FeatureManifest> manifest_from(const Json& json) {
  FeatureManifest manifest{json.at("target"),
                           json.at("data"),
                           json.at("target_identity"),
                           json.at("adapter_identity"),
                           json.at("data_fingerprint"),
                           json.at("precision"),
                           json.at("taps"),
                           json.at("final_states")};
  manifest.shape = {json.at("dtype") == "fp8" ? DType::kFP8 : DType::kBF16,
                    std::ssize(manifest.taps) + (manifest.final_states ? 1 : 0), json.at("hidden_size")};
  const auto within = [](int64_t value, int64_t max_value) { return value > 0 && value <= max_value; };
  if (!within(std::ssize(manifest.taps), 1024) || !within(manifest.shape.hidden, 1 << 20)) return {};
  for (int64_t first = 0; const Json& entry : json.at("shards")) {
    const auto& shard = manifest.shards.emplace_back(first, entry.at("samples"), entry.at("tokens"));
    if (!within(shard.tokens, int64_t{1} << 26U) || !within(shard.samples, shard.tokens)) return {};
    first += shard.samples;
  }
  return manifest;
}

}  // namespace

FeatureManifest FeatureManifest::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kName;
  if (!is_present(file))
    throw UserError(folder.string(), std::format("has no {}", kName),
                    "name the --out of `draftsmith extract`, or the folder with the hidden states that vLLM wrote");
  const Json json = read_json_file(file);
  if (!json.is_object() || json.value("format", Json()) != kFeatureFormat)
    throw UserError(file.string(), "was not written by `draftsmith extract`", "name another folder");
  if (const Json version = json.value("version", Json()); version != kFeatureVersion) {
    throw UserError(file.string(),
                    std::format("has format {:.20}, and this program knows {}", json_text(version), kFeatureVersion),
                    "use the Draftsmith that wrote it, or a newer one");
  }
  std::string fault = "its id is not that of its content";
  try {
    if (const auto manifest = manifest_from(json); manifest && json.at("id") == manifest->id()) return *manifest;
  } catch (const Json::exception& error) {
    fault = error.what();
  }
  throw UserError(file.string(), "is damaged or was edited: " + fault,
                  "delete it and run the same `draftsmith extract` again, which keeps the shards");
}

void FeatureManifest::write(const std::filesystem::path& folder) const {
  Json json = {{"format", kFeatureFormat},
               {"version", kFeatureVersion},
               {"id", id()},
               {"target", target_name},
               {"target_identity", target},
               {"adapter_identity", adapter},
               {"data", data_names},
               {"data_fingerprint", data},
               {"precision", precision},
               {"taps", taps},
               {"final_states", final_states},
               {"hidden_size", shape.hidden},
               {"dtype", dtype_flag(shape)}};
  for (size_t index = 0; const Shard& shard : shards)
    json["shards"].push_back({{"file", shard_name(index++)}, {"samples", shard.samples}, {"tokens", shard.tokens}});
  write_text_file(folder / kName, json_text(json, 2) + '\n');
}

std::map<std::string, std::string> FeatureManifest::settings() const {
  return {
      {"target", target},          {"adapter", adapter},      {"data", "samples with the fingerprint " + data},
      {"precision", precision},    {"taps", json_text(taps)}, {"final-states", final_states ? "given" : "not given"},
      {"dtype", dtype_flag(shape)}};
}

// Every stored shard holds this id, so its inputs and their order are part of format 1.
std::string FeatureManifest::id() const {
  Digest all;
  for (const std::string& part : {target, adapter, data, precision, dtype_flag(shape)}) all.add(part + '\n');
  all.add(taps).add_as<int64_t>(shape.states).add_as<int64_t>(shape.hidden);
  for (const Shard& shard : shards)
    all.add_as<int64_t>(shard.first).add_as<int64_t>(shard.samples).add_as<int64_t>(shard.tokens);
  return all.text();
}

std::string FeatureManifest::shard_name(size_t index) { return std::format("shard-{:05}.safetensors", index); }

}  // namespace draftsmith
