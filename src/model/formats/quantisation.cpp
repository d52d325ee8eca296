#include <algorithm>
#include <array>
#include <cctype>
#include <format>

#include "core/log.h"
#include "io/files.h"
#include "model/formats/quantisation.h"
#include "model/formats/stored_weight.h"

namespace draftsmith {
namespace {

using Names = std::vector<std::string>;

// Returns the key's text, which must be one of `known` in any case. The first of them is the default.
std::string one_of(const ConfigReader& config, std::string_view key, const Names& known) {
  const auto lower = [](std::string text) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
    return text;
  };
  const auto found = std::ranges::find(known, lower(config.text(key, known.front())), lower);
  if (found == known.end()) config.refuse(key, "but the supported values are " + join(known, ", "), kUseOtherRelease);
  return *found;
}

void check_bits(const ConfigReader& config, std::string_view key, const std::vector<int64_t>& known) {
  if (std::ranges::count(known, config.size(key, known.front())) == 0)
    config.refuse(key, "and weights of that many bits are not supported", kUseOtherRelease);
}

void check_blocks(const ConfigReader& config, std::string_view key) {
  if (!config.has(key)) return;
  if (config.is_text(key) ? config.text(key) != "128x128"
                          : config.indices(key) != std::vector{kScaleBlock, kScaleBlock})
    config.refuse(key, "but only blocks of 128 by 128 are supported", kUseOtherRelease);
}

void refuse_rotation(const ConfigReader& config, std::string_view key) {
  if (config.is_set(key))
    config.refuse(key, "which rotates the activations at run time, and that is not supported", kUseOtherRelease);
}

[[noreturn]] void refuse_mlx(const ConfigReader& config, std::string_view key) {
  config.refuse(key, "so the weights are in MLX's format, which is not supported", kUseOtherRelease);
}

// A size of −1 stands for one group.
void note_group_size(const ConfigReader& config, Quantisation& quantisation) {
  if (config.is_size("group_size")) quantisation.group_sizes.insert(config.size("group_size"));
}

// Returns the objects among a section's values.
std::vector<ConfigReader> entries_of(const ConfigReader& section) {
  std::vector<ConfigReader> entries;
  for (const std::string& key : section.keys()) {
    if (section.is_section(key)) entries.push_back(section.section(key));
  }
  return entries;
}

void read_fp8(const ConfigReader& config, Quantisation&) {
  one_of(config, "fmt", {"e4m3"});
  check_blocks(config, "weight_block_size");
}

void read_compressed_tensors(const ConfigReader& config, Quantisation& quantisation) {
  const Names formats{"dense",          "float-quantized",      "int-quantized",        "naive-quantized",
                      "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"};
  one_of(config, "format", formats);
  one_of(config.section("sparsity_config"), "format", {"dense"});
  const std::vector<ConfigReader> groups = entries_of(config.section("config_groups"));
  quantisation.has_zero_points = quantisation.has_group_index = !groups.empty();
  for (const ConfigReader& group : groups) {
    one_of(group, "format", formats);
    const ConfigReader weights = group.section("weights");
    check_bits(weights, "num_bits", {4, 8, 16});
    check_blocks(weights, "block_structure");
    note_group_size(weights, quantisation);
    quantisation.has_zero_points &= !weights.flag("symmetric", true);
    quantisation.has_group_index &= weights.is_text("actorder") && weights.text("actorder") == "group";
    if (weights.size("num_bits", 4) == 8 && weights.text("scale_dtype", "").ends_with("uint8"))
      weights.refuse("scale_dtype", "so this is MXFP8, which is not supported", kUseOtherRelease);
  }
  for (const ConfigReader& transform : entries_of(config.section("transform_config").section("config_groups"))) {
    for (const ConfigReader& use : transform.sections("apply")) {
      // A rotation at these two places has been merged into the stored weights.
      const std::string location = use.text("location");
      if (location != "weight_input" && location != "weight_output") refuse_rotation(use, "location");
    }
  }
}

void read_modelopt(const ConfigReader& config, Quantisation&) {
  const Names algorithms{"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "NVFP4_AWQ", "W4A16_NVFP4", "MIXED_PRECISION"};
  const ConfigReader own = config.has("quantization") ? config.section("quantization") : config;
  one_of(own, "quant_algo", algorithms);
  for (const ConfigReader& layer : entries_of(own.section("quantized_layers"))) one_of(layer, "quant_algo", algorithms);
}

void read_awq(const ConfigReader& config, Quantisation& quantisation) {
  for (const std::string_view key : {"version", "format", "checkpoint_format"}) one_of(config, key, {"gemm"});
  if (config.text("backend", "") == "llm-awq")
    config.refuse("backend", "whose layout is not supported", kUseOtherRelease);
  check_bits(config, "bits", {4});
  refuse_rotation(config, "rotation");
  note_group_size(config, quantisation);
}

void read_gptq(const ConfigReader& config, Quantisation& quantisation) {
  const std::string_view key = config.has("checkpoint_format") ? "checkpoint_format" : "format";
  quantisation.zero_point_offset = one_of(config, key, {"gptq", "gptq_v2"}) == "gptq" ? 1 : 0;
  if (config.is_set("is_marlin_format")) config.refuse("is_marlin_format", "which is not supported", kUseOtherRelease);
  one_of(config, "pack_dtype", {"int32"});
  refuse_rotation(config, "rotation");
  std::vector<ConfigReader> settings = entries_of(config.section("dynamic"));
  settings.push_back(config);
  quantisation.has_group_index = config.is_set("desc_act");
  for (const ConfigReader& setting : settings) {
    check_bits(setting, "bits", {4, 8});
    note_group_size(setting, quantisation);
    if (setting.has("desc_act") && !setting.is_set("desc_act")) quantisation.has_group_index = false;
  }
}

void read_auto_round(const ConfigReader& config, Quantisation& quantisation) {
  const std::string packing = one_of(config, "packing_format",
                                     {"auto_round:auto_gptq", "auto_round", "auto_round:gptq", "auto_round:gptqmodel",
                                      "auto_round:auto_awq", "auto_round:awq"});
  quantisation.zero_point_offset = packing.ends_with("gptq") ? 1 : 0;
  one_of(config, "data_type", {"int"});
  for (const std::string_view key : {"rotation_config", "spinquant_config"}) refuse_rotation(config, key);
  std::vector<ConfigReader> settings = entries_of(config.section("extra_config"));
  settings.push_back(config);
  for (const ConfigReader& setting : settings) {
    check_bits(setting, "bits", {4, 8, 16, 32});
    note_group_size(setting, quantisation);
  }
}

// This is gpt-oss's own method, which has no settings.
void read_mxfp4(const ConfigReader&, Quantisation&) {}

struct QuantMethod {
  std::string_view name;
  void (*read)(const ConfigReader& config, Quantisation& quantisation);
};
constexpr std::array kQuantMethods{
    QuantMethod{"fp8", read_fp8},           QuantMethod{"compressed-tensors", read_compressed_tensors},
    QuantMethod{"modelopt", read_modelopt}, QuantMethod{"modelopt_fp4", read_modelopt},
    QuantMethod{"mxfp4", read_mxfp4},       QuantMethod{"awq", read_awq},
    QuantMethod{"gptq", read_gptq},         QuantMethod{"auto-round", read_auto_round}};

// `usual_method` applies if the config has no quant_method.
Quantisation read_method(const ConfigReader& config, const std::string& usual_method) {
  const std::string name = config.text("quant_method", usual_method);
  const auto* method = std::ranges::find(kQuantMethods, name, &QuantMethod::name);
  if (method == kQuantMethods.end()) {
    Names known(kQuantMethods.size());
    std::ranges::transform(kQuantMethods, known.begin(), &QuantMethod::name);
    config.refuse("quant_method", "but the supported methods are " + join(known, ", "), kUseOtherRelease);
  }
  Quantisation quantisation{name};
  method->read(config, quantisation);
  return quantisation;
}

}  // namespace

Quantisation Quantisation::read(const ConfigReader& config) {
  if (config.is_section("quantization") && config.section("quantization").has("bits"))
    refuse_mlx(config, "quantization");
  for (const ConfigReader& place : {config, config.section("text_config")}) {
    for (const std::string_view key : {"quantization_config", "compression_config"}) {
      if (!place.is_set(key)) continue;
      const ConfigReader section = place.section(key);
      if (section.has("mode") && !section.has("quant_method")) refuse_mlx(place, key);
      return read_method(section, section.has("quant_algo") || section.has("quantization") ? "modelopt" : "");
    }
  }
  return {};
}

Quantisation Quantisation::read_beside_config(const std::filesystem::path& folder) {
  for (const auto& [file, method] : {std::pair{"hf_quant_config.json", "modelopt"}, {"quantize_config.json", "gptq"}}) {
    if (is_present(folder / file)) return read_method(ConfigReader::open(folder / file), method);
  }
  return {};
}

}  // namespace draftsmith
