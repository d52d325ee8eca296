#include "model/drafter/files.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>
#include <set>

#include "core/convert.h"
#include "io/files.h"

namespace draftsmith {
namespace {

constexpr std::string_view kUseItsTarget = "use the target that this drafter was trained for";

// Says where one layout of config.json keeps each setting.
struct DrafterKeys {
  ConfigReader transformer;  // the Qwen3 config
  ConfigReader dflash;       // the section with the taps and the mask token
  std::string_view taps;
  int64_t first_layer = 0;  // the number that the taps give to the output of the target's layer 0
  int64_t block_size = 0;
  // These defaults apply if config.json has no is_causal.
  bool full_is_causal = false;
  bool sliding_is_causal = true;
};

DrafterKeys z_lab_keys(const ConfigReader& file) {
  // DeepSpec writes a DSpark drafter's keys at the top level, beside those of the layers.
  if (!file.section("dflash_config").has("target_layer_ids") && file.has("markov_rank") && file.has("target_layer_ids"))
    return {.transformer = file, .dflash = file, .taps = "target_layer_ids", .block_size = file.size("block_size")};
  if (!file.has("dflash_config"))
    file.refuse("dflash_config", "so this is not a DFlash drafter",
                "name a drafter in the z-lab or speculators layout");
  const ConfigReader dflash = file.section("dflash_config");
  std::vector<std::string_view> known{
      "target_layer_ids",     "mask_token_id",         "mask_token",       "block_size", "causal", "num_target_layers",
      "use_aux_hidden_state", "input_embedding_scale", "output_multiplier"};
  for (const DrafterArchitecture::Kind* kind : DrafterArchitecture::kinds())
    std::ranges::copy(kind->config_keys, std::back_inserter(known));
  dflash.refuse_unknown(known, kUsePlainDrafter);
  return {.transformer = file,
          .dflash = dflash,
          .taps = "target_layer_ids",
          .block_size = dflash.size("block_size", file.size("block_size", 16)),
          .full_is_causal = dflash.flag("causal", false),
          .sliding_is_causal = dflash.flag("causal", true)};
}

DrafterKeys speculators_keys(const ConfigReader& file) {
  const DrafterArchitecture::Kind* kind = DrafterArchitecture::find(file.text("speculators_model_type"));
  if (kind == nullptr)
    file.refuse("speculators_model_type", "but the supported types are " + join(DrafterArchitecture::names(), ", "),
                kUsePlainDrafter);
  return {.transformer = file.section("transformer_layer_config"),
          .dflash = file,
          .taps = "aux_hidden_state_layer_ids",
          .first_layer = 1,
          .block_size = file.size("block_size", 8),
          .sliding_is_causal = !file.flag("sliding_window_non_causal", kind->speculators_non_causal)};
}

void read_layer_types(const DrafterKeys& keys, DrafterConfig& config) {
  const ConfigReader& file = keys.transformer;
  std::vector<std::string> types = file.texts("layer_types");
  const int64_t count = file.size("num_hidden_layers");
  // Only Qwen3's config has use_sliding_window, and the speculators layout can also nest a Llama config.
  const bool has_window = file.flag("use_sliding_window", file.text("model_type", "qwen3") != "qwen3");
  if (types.empty() && has_window && file.has("sliding_window"))
    file.refuse("layer_types", "so servers disagree on which layers slide", "list each layer's type in it");
  if (types.empty()) types.assign(count, "full_attention");
  if (std::ssize(types) != count) file.refuse_malformed("layer_types", std::format("a list of {} layers", count));
  for (const std::string& type : types) {
    const bool sliding = type == "sliding_attention";
    if (!sliding && type != "full_attention")
      file.refuse_malformed("layer_types", "full_attention or sliding_attention");
    if (sliding && !has_window) file.refuse_malformed("use_sliding_window", "true with sliding layers");
    if (sliding) config.window = file.size("sliding_window");
    config.layers.push_back(
        {.sliding = sliding, .causal = file.flag("is_causal", sliding ? keys.sliding_is_causal : keys.full_is_causal)});
  }
}

std::vector<int64_t> read_taps(const DrafterKeys& keys, int64_t target_layers) {
  std::vector<int64_t> taps = keys.dflash.indices(keys.taps);
  for (int64_t& tap : taps) tap -= keys.first_layer;
  if (std::ranges::adjacent_find(taps, std::greater_equal()) != taps.end())
    keys.dflash.refuse_malformed(keys.taps, "in ascending order");
  if (taps.front() < 0) keys.dflash.refuse(keys.taps, "but the target's embedding cannot be tapped", kUsePlainDrafter);
  if (taps.back() > target_layers - 2)
    keys.dflash.refuse(keys.taps, "which goes past the target's last layer but one", kUseItsTarget);
  return taps;
}

double read_rope_theta(const ConfigReader& file, int64_t head_dim) {
  const std::string_view key = file.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  for (const ConfigReader& section : {file, file.section(key)}) {
    if (section.positive("partial_rotary_factor", 1) != 1) {
      section.refuse("partial_rotary_factor", "which trainers ignore and servers obey",
                     "if the drafter was trained with the whole head rotated, as is usual, delete this key");
    }
  }
  const Rope rope = Rope::read(file, head_dim, 1);
  if (rope.frequencies != Rope::plain(rope.theta, head_dim).frequencies || rope.scale != 1 ||
      file.section(key).has("rope_dim"))
    file.refuse(key, "but scaled or partial RoPE is not supported in a drafter", kUsePlainDrafter);
  return rope.theta;
}

void refuse_unsupported(const ConfigReader& file) {
  for (const std::string_view key : {"input_embedding_scale", "output_multiplier"}) {
    if (file.positive(key, 1) != 1) file.refuse(key, "but only 1 is supported", kUsePlainDrafter);
  }
  for (const std::string_view key : {"final_logit_softcapping", "attention_bias", "mlp_bias"}) {
    if (file.is_set(key)) file.refuse(key, "which is not supported", kUsePlainDrafter);
  }
  for (const std::string_view key : {"is_neox_style", "rope_is_neox_style", "use_aux_hidden_state"}) {
    if (!file.flag(key, true)) file.refuse(key, "which is not supported", kUsePlainDrafter);
  }
  if (file.text("hidden_act", "silu") != "silu")
    file.refuse("hidden_act", "but only silu is supported", kUsePlainDrafter);
}

}  // namespace

DrafterConfig read_drafter_config(const std::filesystem::path& folder, const TargetConfig& target) {
  refuse_run_folder(folder);
  const ConfigReader top = ConfigReader::open(folder / "config.json");
  const DrafterKeys keys = top.has("speculators_model_type") ? speculators_keys(top) : z_lab_keys(top);
  const ConfigReader& file = keys.transformer;
  const int64_t target_layers = std::ssize(target.layers);
  for (const ConfigReader& section : {file, keys.dflash}) {
    refuse_unsupported(section);
    for (const auto& [key, value] : {std::pair{"vocab_size", target.vocabulary},
                                     {"hidden_size", target.hidden},
                                     {"target_hidden_size", target.hidden},
                                     {"num_target_layers", target_layers}}) {
      if (section.size(key, value) != value)
        section.refuse(key, std::format("but the target's is {}", value), kUseItsTarget);
    }
    if (section.size("draft_vocab_size", target.vocabulary) != target.vocabulary) {
      section.refuse("draft_vocab_size", std::format("but only the target's whole {} is supported", target.vocabulary),
                     "use a drafter with the full vocabulary");
    }
  }
  if (target.drafter.must_state_embedding_scale && top.has("dflash_config") &&
      !keys.dflash.has("input_embedding_scale")) {
    keys.dflash.refuse("input_embedding_scale",
                       "and a drafter for this family may have been trained on the scaled embedding",
                       "if this one was trained on the unscaled rows, set the key to 1; otherwise train a new drafter");
  }
  DrafterConfig config{.vocabulary = file.size("vocab_size"),
                       .hidden = file.size("hidden_size"),
                       .intermediate = file.width("intermediate_size"),
                       .max_positions = file.size("max_position_embeddings", target.max_positions),
                       .epsilon = static_cast<float>(file.positive("rms_norm_eps", 1e-6)),
                       .attention = AttentionShape::read(file),
                       .target_layers = target_layers,
                       .taps = read_taps(keys, target_layers),
                       .block_size = keys.block_size,
                       .mask_token = keys.dflash.index("mask_token_id"),
                       .target_scales_embedding = target.scales.embedding != 1};
  if (config.block_size < 2 || config.block_size > 256)
    (keys.dflash.has("block_size") ? keys.dflash : file).refuse_malformed("block_size", "from 2 to 256");
  if (config.mask_token >= config.vocabulary)
    keys.dflash.refuse("mask_token_id", "which is outside the vocabulary", kUseItsTarget);
  config.rope_theta = read_rope_theta(file, config.attention.head_dim);
  read_layer_types(keys, config);
  config.architecture = DrafterArchitecture::read({keys.dflash, top, file}, config);
  for (const ConfigReader& section : {file, keys.dflash}) {
    if (section.is_set("sample_from_anchor") && !config.architecture->drafts_from_anchor())
      section.refuse("sample_from_anchor", "which is supported only in DSpark", kUsePlainDrafter);
  }
  return config;
}

void refuse_run_folder(const std::filesystem::path& folder) {
  if (!is_present(folder / "config.json") && is_present(folder / "drafter" / "config.json"))
    throw UserError(folder.string(), "is a run's folder, not a drafter", "name " + (folder / "drafter").string());
}

TensorFiles open_drafter_weights(const std::filesystem::path& folder, const DrafterConfig& config) {
  TensorFiles files = TensorFiles::open_model(folder);
  const WeightTable table = DrafterWeights::stored(config);
  // Older speculators files hold copies of the target's tensors. They are ignored here, as speculators ignores them.
  std::set<std::string> known{"embed_tokens.weight", "lm_head.weight", "verifier_lm_head.weight",
                              "verifier_norm.weight"};
  for (const WeightPart& part : table) {
    known.insert({part.name, part.name + "_scale_inv"});
    // The dflash package holds a codebook as an embedding, and can save it under that name.
    const StoredTensor* embedding = part.name.ends_with("_codebook") ? files.find(part.name + ".weight") : nullptr;
    if (embedding == nullptr) continue;
    known.insert(embedding->name);
    files.replace(part.name, *embedding);
  }
  check_weights(table, files, folder);
  for (const auto& [name, tensor] : files.tensors()) {
    if (!known.contains(name))
      throw UserError(tensor.file.string(), std::format("has the tensor {}, which config.json does not imply", name),
                      kUsePlainDrafter);
  }
  if (const std::filesystem::path own_mask = folder / "mask_embedding.pt"; is_present(own_mask))
    throw UserError(own_mask.string(), "gives the mask token an embedding of its own, which is not supported",
                    kUsePlainDrafter);
  return files;
}

Json drafter_config_json(const DrafterConfig& config) {
  Json layer_types = Json::array();
  for (const DrafterLayerType type : config.layers)
    layer_types.push_back(type.sliding ? "sliding_attention" : "full_attention");
  Json json = {
      {"architectures", {config.architecture->kind().class_name}},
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
  if (config.target_scales_embedding) json["dflash_config"]["input_embedding_scale"] = 1.0;
  const bool at_top_level = config.architecture->kind().has_keys_at_top_level;
  if (at_top_level) json.update({{"mask_token_id", config.mask_token}, {"target_layer_ids", config.taps}});
  (at_top_level ? json : json["dflash_config"]).update(config.architecture->config_values());
  // Layers differ in causality only in a drafter that was loaded without is_causal. Omitting the key keeps that mix.
  if (const auto causal = config.causal()) json["is_causal"] = *causal;
  return json;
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
  write_text_file(folder / "config.json", drafter_config_json(parameters.config()).dump(2) + "\n");
  write_safetensors(folder / "model.safetensors", tensors, metadata);
}

void export_drafter(const DrafterParameters& parameters, const std::filesystem::path& folder) {
  export_drafter(parameters, folder,
                 [&](const Tensor& tensor) { return parameters.device().download<std::byte>(tensor); }, {});
}

}  // namespace draftsmith
