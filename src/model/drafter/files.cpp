#include "model/drafter/files.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "core/convert.h"
#include "io/files.h"

namespace draftsmith {
namespace {

// Built key by key: a key copied from the target, such as partial_rotary_factor, would be obeyed by servers. Where
// readers disagree on a key's name or place, both are written.
Json config_json(const DrafterConfig& config) {
  Json layer_types = Json::array();
  for (const DrafterLayerType type : config.layers)
    layer_types.push_back(type.sliding ? "sliding_attention" : "full_attention");
  Json json = {
      {"architectures", {"DFlashDraftModel"}},
      {"model_type", "qwen3"},
      {"dtype", "bfloat16"},
      {"torch_dtype", "bfloat16"},
      {"vocab_size", config.vocabulary},
      {"hidden_size", config.hidden},
      {"intermediate_size", config.intermediate},
      {"hidden_act", "silu"},
      {"num_hidden_layers", config.layers.size()},
      {"num_attention_heads", config.attention.heads},
      {"num_key_value_heads", config.attention.kv_heads},
      {"head_dim", config.attention.head_dim},
      {"attention_bias", false},
      {"attention_dropout", 0.0},
      {"rms_norm_eps", Json::parse(std::format("{}", config.epsilon))},
      {"tie_word_embeddings", false},
      {"max_position_embeddings", config.max_positions},
      {"rope_theta", config.rope_theta},
      {"rope_scaling", nullptr},
      {"rope_parameters", {{"rope_type", "default"}, {"rope_theta", config.rope_theta}}},
      {"layer_types", layer_types},
      {"use_sliding_window", config.window > 0},
      {"sliding_window", config.window > 0 ? Json(config.window) : Json()},
      {"max_window_layers", config.layers.size()},
      {"num_target_layers", config.target_layers},
      {"block_size", config.block_size},
      {"dflash_config",
       {{"mask_token_id", config.mask_token}, {"target_layer_ids", config.taps}, {"block_size", config.block_size}}},
  };
  // Layers differ only in a loaded drafter that had no is_causal, whose absence says just that.
  const bool causal = config.layers.front().causal;
  if (std::ranges::all_of(config.layers, [&](DrafterLayerType type) { return type.causal == causal; }))
    json["is_causal"] = causal;
  return json;
}

void read_layer_types(const ConfigReader& file, DrafterConfig& config) {
  std::vector<std::string> types = file.texts("layer_types");
  const int64_t count = file.size("num_hidden_layers");
  if (types.empty()) types.assign(count, "full_attention");
  if (std::ssize(types) != count) file.refuse_malformed("layer_types", std::format("a list of {} layers", count));
  for (const std::string& type : types) {
    const bool sliding = type == "sliding_attention";
    if (!sliding && type != "full_attention")
      file.refuse_malformed("layer_types", "full_attention or sliding_attention");
    if (sliding && !file.flag("use_sliding_window", false))
      file.refuse_malformed("use_sliding_window", "true with sliding layers");
    if (sliding) config.window = file.size("sliding_window");
    config.layers.push_back({.sliding = sliding, .causal = file.flag("is_causal", sliding)});
  }
}

void refuse_unsupported(const ConfigReader& file) {
  constexpr std::string_view kRemedy = "use a plain DFlash drafter";
  for (const std::string_view key : {"input_embedding_scale", "output_multiplier"}) {
    if (file.positive(key, 1) != 1) file.refuse(key, "but only 1 is supported", kRemedy);
  }
  for (const std::string_view key : {"final_logit_softcapping", "draft_vocab_size", "selector_rank"}) {
    if (file.has(key)) file.refuse(key, "which is not supported", kRemedy);
  }
  if (file.flag("attention_bias", false)) file.refuse("attention_bias", "which is not supported", kRemedy);
}

}  // namespace

DrafterConfig read_drafter_config(const std::filesystem::path& folder, const TargetConfig& target) {
  constexpr std::string_view kRemedy = "use the target that this drafter was trained for";
  const ConfigReader file = ConfigReader::open(folder / "config.json");
  const ConfigReader dflash = file.section("dflash_config");
  refuse_unsupported(file);
  refuse_unsupported(dflash);
  const auto same_as_target = [&](std::string_view key, int64_t value) {
    if (file.size(key) != value) file.refuse(key, std::format("but the target's is {}", value), kRemedy);
    return value;
  };
  DrafterConfig config{.vocabulary = same_as_target("vocab_size", target.vocabulary),
                       .hidden = same_as_target("hidden_size", target.hidden),
                       .intermediate = file.width("intermediate_size"),
                       .max_positions = file.size("max_position_embeddings", target.max_positions),
                       .epsilon = static_cast<float>(file.positive("rms_norm_eps", 1e-6)),
                       .attention = AttentionShape::read(file),
                       .target_layers = same_as_target("num_target_layers", std::ssize(target.layers)),
                       .taps = dflash.indices("target_layer_ids"),
                       .block_size = dflash.size("block_size", file.size("block_size", 16)),
                       .mask_token = dflash.index("mask_token_id")};
  if (std::ranges::max(config.taps) > config.target_layers - 2)
    dflash.refuse("target_layer_ids", "which goes past the target's last layer but one", kRemedy);
  if (config.mask_token >= config.vocabulary)
    dflash.refuse("mask_token_id", "which is outside the vocabulary", kRemedy);
  const Rope rope = Rope::read(file, config.attention.head_dim, 1);
  config.rope_theta = rope.theta;
  if (rope.frequencies != Rope::plain(rope.theta, config.attention.head_dim).frequencies) {
    file.refuse("rope_parameters", "but scaled or partial RoPE is not supported in a drafter",
                "use a plain DFlash drafter");
  }
  read_layer_types(file, config);
  return config;
}

void export_drafter(const DrafterParameters& parameters, const std::filesystem::path& folder, const TensorReader& read,
                    const Metadata& metadata) {
  std::vector<TensorToWrite> tensors;
  for (const WeightPart& part : parameters.working().table) {
    tensors.push_back({part.name, DType::kBF16, part.shape, [&] {
                         std::vector<std::byte> bytes = read(part.destination);
                         if (part.destination.dtype == DType::kBF16) return bytes;
                         std::vector<std::byte> rounded(bytes.size() / 2);
                         from_floats(reinterpret_cast<const float*>(bytes.data()), part.destination.size(),
                                     DType::kBF16, rounded.data());
                         return rounded;
                       }});
  }
  std::filesystem::create_directories(folder);
  write_text_file(folder / "config.json", config_json(parameters.config()).dump(2) + "\n");
  write_safetensors(folder / "model.safetensors", tensors, metadata);
}

void export_drafter(const DrafterParameters& parameters, const std::filesystem::path& folder) {
  export_drafter(parameters, folder, [&](const Tensor& tensor) { return parameters.device().fetch<std::byte>(tensor); },
                 {});
}

}  // namespace draftsmith
