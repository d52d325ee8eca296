// Reads what a drafter needs of an architecture that Draftsmith cannot run, whose hidden states come from vLLM.
#include <algorithm>
#include <array>
#include <cmath>
#include <format>

#include "core/log.h"
#include "model/drafter/config.h"
#include "model/families/families.h"

namespace draftsmith {
namespace {

// In transformers, the RMSNorm of these types multiplies by one plus its weight.
constexpr std::array<std::string_view, 8> kTypesWithNormOffset{
    "gemma", "gemma2", "gemma3", "gemma3_text", "qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "recurrent_gemma"};

// None of the three servers passes Gemma 3's hidden states to a drafter.
bool has_no_server(const ConfigReader& text_config) { return text_config.text("model_type", "") == "gemma3_text"; }

}  // namespace

TargetConfig read_unknown_family(const ConfigReader& file) {
  constexpr double kDrafterRopeTheta = 1e6;
  constexpr int64_t kMaxLayers = 1024;
  const ConfigReader config = file.has("text_config") ? file.section("text_config") : file;
  const std::string type = config.text("model_type", file.text("model_type"));
  // Without the key, the head is tied unless the weights hold one of their own.
  TargetConfig target{.model_type = file.text("model_type"),
                      .vocabulary = config.size("vocab_size"),
                      .hidden = config.width("hidden_size"),
                      .max_positions = config.size("max_position_embeddings", 32768),
                      .epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6)),
                      .norm_offset = std::ranges::count(kTypesWithNormOffset, type) > 0 ? 1.0F : 0.0F,
                      .tied_head = file.flag("tie_word_embeddings", config.flag("tie_word_embeddings", true))};
  if (config.size("num_hidden_layers") > kMaxLayers)
    config.refuse_malformed("num_hidden_layers", std::format("at most {}", kMaxLayers));
  target.layers.resize(config.size("num_hidden_layers"));
  target.has_known_layers = false;
  constexpr std::array kLogitKeys{"final_logit_softcapping", "logit_scale", "logits_scaling", "output_multiplier"};
  target.has_known_logits = config.has("rms_norm_eps") &&
                            std::ranges::none_of(kLogitKeys, [&](const char* key) { return config.is_set(key); });
  if (type.starts_with("gemma")) target.scales.embedding = std::sqrt(static_cast<float>(target.hidden));
  if (has_no_server(config)) target.first_server_releases = {{"vLLM", ""}, {"SGLang", ""}, {"llama.cpp", ""}};
  target.drafter.rope_theta = kDrafterRopeTheta;
  size_drafter_for_experts(target);
  return target;
}

std::string commands_for_unknown_family(const ConfigReader& file) {
  const ConfigReader config = file.has("text_config") ? file.section("text_config") : file;
  const int64_t layers = config.is_size("num_hidden_layers") ? config.size("num_hidden_layers") : 0;
  if (layers < 2) return "";
  std::vector<std::string> taps;
  std::vector<std::string> vllm_ids;
  for (const int64_t tap : default_taps(layers)) {
    taps.push_back(std::to_string(tap));
    vllm_ids.push_back(std::to_string(tap + 1));
  }
  return std::format(
      R"(; or train a drafter{} from hidden states that vLLM writes, with your model for MODEL and your chats in own.jsonl:
    `vllm serve MODEL --no-enable-chunked-prefill --enable-scale-out --speculative-config '{{"method":"extract_hidden_states","num_speculative_tokens":1,"draft_model_config":{{"hf_config":{{"eagle_aux_hidden_state_layer_ids":[{},{}]}}}}}}' --kv-transfer-config '{{"kv_connector":"ExampleHiddenStatesConnector","kv_role":"kv_producer","kv_connector_extra_config":{{"shared_storage_path":"requests"}}}}'`
    `sed 's/"messages":/"conversations":/' own.jsonl > renamed.jsonl`
    `speculators prepare-data --model MODEL --data renamed.jsonl --output dataset --render-endpoint http://127.0.0.1:8000`
    `speculators generate-offline-data --preprocessed-data dataset --output states --endpoint http://127.0.0.1:8000/v1`
    `draftsmith train --target MODEL --features states --data dataset --taps {} --out run`)",
      has_no_server(config) ? ", which none of vLLM, SGLang and llama.cpp can serve yet," : "", join(vllm_ids, ","),
      layers, join(taps, ","));
}

}  // namespace draftsmith
