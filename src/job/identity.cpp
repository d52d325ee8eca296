#include "job/identity.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "io/digest.h"
#include "io/files.h"
#include "job/fingerprints.h"

namespace draftsmith {
namespace {

// Returns the settings with every default that depends on the target, the data or the device filled in.
TrainSettings resolved(TrainSettings settings, const Job& job, std::string_view precision) {
  const DrafterConfig& drafter = job.drafter;
  settings.drafter = {.layers = std::ssize(drafter.layers),
                      .taps = drafter.taps,
                      .block_size = drafter.block_size,
                      .window = drafter.window,
                      .causal = drafter.causal().value_or(false),
                      .arch = std::string(drafter.arch())};
  for (const DrafterLayerType type : drafter.layers)
    settings.drafter.layer_types.emplace_back(type.sliding ? "sliding" : "full");
  settings.mask_token = drafter.mask_token;
  settings.method = job.method();
  settings.batch_tokens = job.batch_tokens;
  settings.learning_rate = job.learning_rate;
  settings.machine.precision = precision;
  return settings;
}

std::string describe_target(const Job& job) {
  return fingerprint_v1::of_target(job.target, job.weights ? &job.weights->files : nullptr);
}

// Returns the fingerprints of the settings that are compared by content. The chat template has none of its own, since
// it decides the tokens of the data.
Json content_fingerprints(const Job& job) {
  Json contents = {{"target", describe_target(job)}, {"data", fingerprint_v1::of_samples(job.samples)}};
  if (job.weights && job.weights->adapter) contents["adapter"] = describe_adapter(job);
  if (job.features)
    contents["features"] =
        std::format("computed in {} and stored in {}", job.features->precision, job.features->settings().at("dtype"));
  if (job.init_weights) contents["init"] = fingerprint_v1::of_drafter(job.drafter, *job.init_weights);
  return contents;
}

// Returns the recipe that gives one of these flags its earlier value, or an empty text.
std::string recipe_behind(const Identity& earlier, std::span<const std::string> flags) {
  TrainSettings defaults;
  SettingTable table = table_of(defaults);
  const Identity values = table.with_implied_values(earlier);
  for (const std::string& recipe : table.at("recipe").choices) {
    table.apply_recipe(recipe);
    const auto is_from_recipe = [&](const std::string& flag) {
      const auto row = std::ranges::find(table.rows(), flag, &Setting::flag);
      return row != table.rows().end() && row->by_recipe.contains(recipe) && values.contains(flag) &&
             setting_text(row->value()) == values.at(flag);
    };
    if (std::ranges::any_of(flags, is_from_recipe)) return recipe;
  }
  return "";
}

}  // namespace

std::string describe_feature_target(const TrainSettings& settings, const Job& job) {
  return describe_target(job) +
         (settings.random_weights ? std::format(", with random weights of seed {}", settings.machine.seed) : "");
}

std::string describe_adapter(const Job& job) {
  if (!job.weights || !job.weights->adapter) return "not given";
  return std::format("one with the fingerprint {}", job.weights->adapter->fingerprint());
}

void refuse_features_of_another_target(const TrainSettings& settings, const Job& job) {
  const auto compare = [&](std::string_view flag, const std::string& then, const std::string& now) {
    if (then == now) return;
    throw UserError(settings.features.string(),
                    std::format("holds another model's features: {} was {}, and is {}", flag, then, now),
                    std::format("give the {} that they were extracted with, or extract again", flag));
  };
  compare("--target", job.features->target, describe_feature_target(settings, job));
  compare("--adapter", job.features->adapter, describe_adapter(job));
}

Identity identity_of(const TrainSettings& settings, const Job& job, std::string_view precision) {
  TrainSettings whole = resolved(settings, job, precision);
  Identity identity;
  for (const Json values = table_of(whole).identity_values(content_fingerprints(job));
       const auto& [flag, value] : values.items())
    identity[flag] = setting_text(value);
  if (job.has_sessions) identity[kStepsKey] = "sessions";
  return identity;
}

std::string digest_of(const Identity& identity) { return digest(json_text(identity)); }

DrafterSources sources_of(const TrainSettings& settings) {
  const auto from_anywhere = [](const std::string& model) {
    return is_present(model) ? std::filesystem::absolute(model).string() : model;
  };
  return {from_anywhere(settings.target), from_anywhere(settings.adapter), from_anywhere(settings.init)};
}

bool check_changes(const Identity& earlier, const Identity& now, const TrainSettings& settings, Log& log) {
  TrainSettings unused;
  const SettingTable table = table_of(unused);
  Identity both = now;
  both.insert(earlier.begin(), earlier.end());
  std::string refused;
  std::vector<std::string> to_allow;
  std::vector<std::string> allowed;
  bool can_allow = true;
  for (const auto& [flag, either] : both) {
    const auto value_in = [&](const Identity& identity) -> std::string {
      return table.with_implied_values(identity).emplace(flag, "not given").first->second;
    };
    if (flag == kStepsKey || value_in(earlier) == value_in(now)) continue;
    const std::string change = std::format("--{} was {}, and is {}", flag, value_in(earlier), value_in(now));
    if (std::ranges::count(settings.allowed_changes, flag) > 0) {
      allowed.push_back(change);
      continue;
    }
    refused += "\n    " + change;
    if (flag == "data") {
      refused +=
          " (the tokenizer and --chat-template count too, and so does the date if the template prints it: "
          "then copy the folder `tokens` from the first start's $DRAFTSMITH_CACHE)";
    }
    to_allow.push_back(flag);
    can_allow = can_allow && std::ranges::count(table.changeable_flags(), flag) > 0;
  }
  if (!refused.empty()) {
    const std::string recipe = settings.recipe.empty() ? recipe_behind(earlier, to_allow) : "";
    throw UserError(settings.out.string(), "holds a run with other settings:" + refused,
                    std::format("resume it with the earlier values, as in its config.toml unless you have edited "
                                "that{}{}; or choose another --out",
                                recipe.empty() ? "" : std::format(" (it may have had --recipe {})", recipe),
                                can_allow ? std::format("; or pass --allow-change {} to go on with the new ones",
                                                        join(to_allow, ","))
                                          : ""));
  }
  for (const std::string& change : allowed) log.warn(change);
  return !allowed.empty();
}

Json settings_by_flag(const TrainSettings& settings, const Job& job, std::string_view precision,
                      int64_t micro_batch_tokens) {
  TrainSettings whole = resolved(settings, job, precision);
  whole.micro_batch_tokens = micro_batch_tokens;
  return table_of(whole).stored_values();
}

}  // namespace draftsmith
