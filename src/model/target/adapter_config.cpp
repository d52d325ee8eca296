#include "model/target/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <format>

#include "core/error.h"
#include "io/files.h"
#include "io/hub.h"

namespace draftsmith {
namespace {

// PEFT treats each key as a regular expression. It must match a module's whole name, or all that follows a dot in it.
std::function<bool(const std::string&)> module_matcher(const ConfigReader& patterns, const std::string& key) {
  const std::string pattern = std::format(R"(^(.*\.)?({})$)", key);
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), 0, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) patterns.refuse(key, "but its key is no regular expression", "restore the file that PEFT saved");
  return [code](const std::string& module) {
    const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    return pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0, 0, match.get(),
                       nullptr) >= 0;
  };
}

void refuse_other_methods(const ConfigReader& file) {
  if (file.text("peft_type") != "LORA") file.refuse("peft_type", "but only LORA is supported", kMergeWithPeft);
  // PiSSA and similar initialisations subtract from the base weights, so their adapters need a modified base model.
  constexpr std::array<std::string_view, 5> kLeaveTheBase{"gaussian", "eva", "orthogonal", "mica", "nora"};
  if (file.is_text("init_lora_weights") && std::ranges::count(kLeaveTheBase, file.text("init_lora_weights")) == 0)
    file.refuse("init_lora_weights", "which also changes the base model's weights", kMergeWithPeft);
  if (file.is_set("target_parameters"))
    file.refuse("target_parameters", "which PEFT sets to adapt fused experts, and that is not supported",
                kMergeWithPeft);
  file.refuse_unknown(
      {// These settings are implemented.
       "peft_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "use_dora",
       "trainable_token_indices", "ensure_weight_tying", "init_lora_weights",
       // These settings chose which tensors were saved, and every saved tensor is used.
       "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save", "bias",
       "task_type",
       // These settings matter only in training, or only together with a setting that is refused.
       "lora_dropout", "inference_mode", "fan_in_fan_out", "eva_config", "loftq_config", "corda_config", "astra_config",
       "lora_ga_config", "megatron_core", "qalora_group_size", "runtime_config",
       // These settings only record where the adapter came from.
       "base_model_name_or_path", "revision", "auto_mapping", "peft_version"},
      kMergeWithPeft);
}

}  // namespace

AdapterConfig AdapterConfig::read(const std::filesystem::path& folder) {
  if (!is_present(folder / kAdapterConfigName)) {
    throw UserError(folder.string(), std::format("has no {}", kAdapterConfigName),
                    "name the folder that PEFT saved the adapter in; a merged model is a --target");
  }
  AdapterConfig config;
  config.file_ = ConfigReader::open(folder / kAdapterConfigName);
  refuse_other_methods(config.file_);
  config.ranks_ = read_overrides(config.file_.section("rank_pattern"));
  config.alphas_ = read_overrides(config.file_.section("alpha_pattern"));
  return config;
}

std::vector<AdapterConfig::Override> AdapterConfig::read_overrides(const ConfigReader& patterns) {
  std::vector<Override> overrides;
  for (const std::string& key : patterns.keys())
    overrides.push_back({module_matcher(patterns, key), patterns.positive(key)});
  return overrides;
}

double AdapterConfig::value_for(const std::string& module, const std::vector<Override>& overrides, double usual) {
  const auto first = std::ranges::find_if(overrides, [&](const Override& entry) { return entry.applies(module); });
  return first != overrides.end() ? first->value : usual;
}

int64_t AdapterConfig::rank(const std::string& module) const {
  return std::llround(value_for(module, ranks_, static_cast<double>(file_.size("r", 8))));
}

float AdapterConfig::scale(const std::string& module) const {
  const auto divisor = static_cast<double>(rank(module));
  return static_cast<float>(value_for(module, alphas_, file_.positive("lora_alpha", 8)) /
                            (file_.flag("use_rslora", false) ? std::sqrt(divisor) : divisor));
}

std::vector<int64_t> AdapterConfig::trained_tokens(const std::string& module) const {
  constexpr std::string_view kKey = "trainable_token_indices";
  if (!file_.is_section(kKey)) return file_.indices(kKey);
  const ConfigReader by_module = file_.section(kKey);
  for (const std::string& key : by_module.keys()) {
    if (module.ends_with(key)) return by_module.indices(key);
  }
  file_.refuse_malformed(kKey, std::format("an object that names {}", module));
}

}  // namespace draftsmith
