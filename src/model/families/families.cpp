#include <algorithm>
#include <array>
#include <format>

#include "io/files.h"
#include "io/hub.h"
#include "io/safetensors.h"
#include "model/families/families.h"

namespace draftsmith {
namespace {

struct Family {
  std::string_view model_type;
  TargetConfig (*read)(const ConfigReader& config);
  std::string_view text_model_type = model_type;  // for a checkpoint saved without its vision tower
};

constexpr std::array kFamilies{
    Family{"qwen3_5", read_qwen3_5, "qwen3_5_text"},
    Family{"qwen3_5_moe", read_qwen3_5_moe, "qwen3_5_moe_text"},
    Family{"qwen3", read_qwen3},
    Family{"qwen3_moe", read_qwen3_moe},
    Family{"qwen2", read_qwen2},
    Family{"llama", read_llama},
    Family{"mistral", read_mistral},
    Family{"ministral", read_mistral},
    Family{"mistral3", read_mistral3},
    Family{"ministral3", read_ministral3},
    Family{"gemma4", read_gemma4, "gemma4_text"},
    Family{"gemma4_unified", read_gemma4_unified, "gemma4_unified_text"},
    Family{"gpt_oss", read_gpt_oss},
    Family{"granitemoe", read_granitemoe},
};

const Family& family_of(const ConfigReader& file) {
  const std::string type = file.text("model_type");
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (type == family.model_type || type == family.text_model_type) return family;
    known.emplace_back(family.model_type);
  }
  file.refuse("model_type", "which is not supported",
              "use a model of one of these types: " + join(known, ", ") + commands_for_unknown_family(file));
}

void refuse_drafter(const ConfigReader& file) {
  if (file.has("dflash_config"))
    file.refuse("dflash_config", "so this is a drafter", "pass the model that it drafts for as --target");
}

}  // namespace

TargetConfig read_any_family(const ConfigReader& file) {
  const Family& family = family_of(file);
  refuse_drafter(file);

  TargetConfig target = family.read(file.has("text_config") ? file.section("text_config") : file);
  target.model_type = family.model_type;

  target.tied_head = target.nominal.tied_head = file.flag("tie_word_embeddings", target.tied_head);
  return target;
}

TargetConfig TargetConfig::read_shapes(const std::filesystem::path& folder) {
  if (!is_present(folder / "config.json") && is_present(folder / kAdapterConfigName)) {
    throw UserError(
        folder.string(), "is an adapter, not a whole model",
        std::format(
            "pass it as --adapter, and its base model ({}) as --target",
            ConfigReader::open(folder / kAdapterConfigName).text("base_model_name_or_path", "not named in it")));
  }
  if (!is_present(folder / "config.json")) refuse_gguf_in(folder);
  return read_any_family(ConfigReader::open(folder / "config.json"));
}

TargetConfig TargetConfig::read(const std::filesystem::path& folder) {
  TargetConfig target = read_shapes(folder);
  target.quantisation = Quantisation::read(ConfigReader::open(folder / "config.json"));
  if (target.quantisation.method.empty()) target.quantisation = Quantisation::read_beside_config(folder);
  return target;
}

// A family's own reading comes first, since it knows the drafter's sizes and the target's scales.
TargetConfig TargetConfig::read_without_layers(const std::filesystem::path& folder) try {
  return read_shapes(folder);
} catch (const UserError&) {
  if (!is_present(folder / "config.json")) throw;
  const ConfigReader file = ConfigReader::open(folder / "config.json");
  refuse_drafter(file);
  return read_unknown_family(file);
}

const ExpertsSpec* TargetConfig::experts() const {
  for (const LayerSpec& layer : layers) {
    if (const ExpertsSpec* spec = layer.experts()) return spec;
  }
  return nullptr;
}

}  // namespace draftsmith
